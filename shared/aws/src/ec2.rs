//! EC2, which is asked whether an instance still exists.
//!
//! While any zone is disrupted, EC2 fails every `DescribeInstances` that names no instance. That is
//! when instances are most likely to be lost, so we make that call only with an ID.

use std::net::IpAddr;

use reconciler_model::Ec2Instance;
use reqwest::StatusCode;
use roxmltree::{Document, Node};
use url::form_urlencoded::Serializer;

use crate::endpoint::{Service, Target};
use crate::{Aws, CallError, Error};

const EC2: Service =
    Service { name: "ec2", id: "EC2", content_type: "application/x-www-form-urlencoded" };
const API_VERSION: &str = "2016-11-15";
const UNKNOWN_INSTANCE_CODES: [&str; 2] =
    ["InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed"];

#[derive(Debug)]
struct Page<T> {
    items: Vec<T>,
    next_token: Option<String>,
}

#[derive(Debug, PartialEq)]
struct Instance {
    id: String,
    state: String,
}

impl Aws {
    /// The name of the instance's state, such as `stopped`. `None` means that EC2 does not know the
    /// instance: it is in another account, is very new, or was terminated a while ago.
    pub async fn instance_state(&self, instance: Ec2Instance<'_>) -> Result<Option<String>, Error> {
        let query = [("InstanceId.1", instance.id())];
        match self.list("DescribeInstances", instance.region(), &query, instances).await {
            Ok(listed) => {
                let found = listed.into_iter().find(|listed| listed.id == instance.id());
                Ok(found.map(|found| found.state))
            }
            Err(Error::Call { source: CallError::Refused { code, .. }, .. })
                if UNKNOWN_INSTANCE_CODES.contains(&code.as_str()) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The IDs of the instances in `region`, running or stopped, that have `address` as the primary
    /// private address of a network interface, or as an IPv6 address.
    pub async fn instances_at(
        &self,
        address: IpAddr,
        region: Option<&str>,
    ) -> Result<Vec<String>, Error> {
        let filter = match address {
            IpAddr::V4(_) => "private-ip-address",
            IpAddr::V6(_) => "ipv6-addresses.ipv6-address",
        };
        let value = address.to_string();
        // In a large account, the call fails unless it asks for pages.
        let query =
            [("Filter.1.Name", filter), ("Filter.1.Value.1", &value), ("MaxResults", "1000")];
        let read = |response: Node<'_, '_>| Some(attached_instances(response, address));
        self.list("DescribeNetworkInterfaces", region, &query, read).await
    }

    /// The items of every page. Even an empty page may be followed by another.
    async fn list<T>(
        &self,
        action: &str,
        region: Option<&str>,
        query: &[(&str, &str)],
        read: impl Fn(Node<'_, '_>) -> Option<Vec<T>>,
    ) -> Result<Vec<T>, Error> {
        let target = Target { service: &EC2, region, endpoint: None };
        let mut items = Vec::new();
        let mut token: Option<String> = None;
        loop {
            let form = Serializer::new(String::new())
                .extend_pairs([("Action", action), ("Version", API_VERSION)])
                .extend_pairs(query)
                .extend_pairs(token.map(|token| ("NextToken", token)))
                .finish();
            let decode = |status, body: &str| page(action, status, body, &read);
            let page = self.post(&target, None, &form, decode).await?;
            items.extend(page.items);
            token = page.next_token;
            if token.is_none() {
                return Ok(items);
            }
        }
    }
}

fn page<T>(
    action: &str,
    status: StatusCode,
    body: &str,
    read: impl Fn(Node<'_, '_>) -> Option<Vec<T>>,
) -> Result<Page<T>, CallError> {
    let document = Document::parse(body).ok();
    let root = document.as_ref().map(Document::root_element);
    if !status.is_success() {
        let error = root.and_then(|root| child(child(root, "Errors")?, "Error"));
        let field = |name| error.and_then(|error| text(error, name)).unwrap_or_default();
        return Err(CallError::refused(status, &field("Code"), &field("Message")));
    }
    let name = format!("{action}Response");
    let root = root.filter(|root| root.tag_name().name() == name).ok_or(CallError::Malformed)?;
    let items = read(root).ok_or(CallError::Malformed)?;
    Ok(Page { items, next_token: text(root, "nextToken") })
}

fn instances(response: Node<'_, '_>) -> Option<Vec<Instance>> {
    let instance = |item| {
        let state = text(child(item, "instanceState")?, "name")?;
        Some(Instance { id: text(item, "instanceId")?, state })
    };
    items(response, "reservationSet")
        .flat_map(|reservation| items(reservation, "instancesSet"))
        .map(instance)
        .collect()
}

fn attached_instances(response: Node<'_, '_>, address: IpAddr) -> Vec<String> {
    let primary_address = |interface| text(interface, "privateIpAddress")?.parse().ok();
    items(response, "networkInterfaceSet")
        // The filter also matches secondary addresses, and a pod may have been given the old Node's.
        .filter(|interface| address.is_ipv6() || primary_address(*interface) == Some(address))
        // A detached interface has no instance, and nor has a load balancer's.
        .filter_map(|interface| text(child(interface, "attachment")?, "instanceId"))
        .collect()
}

fn child<'a, 'xml>(parent: Node<'a, 'xml>, name: &str) -> Option<Node<'a, 'xml>> {
    parent.children().find(|child| child.tag_name().name() == name)
}

fn items<'a, 'xml>(parent: Node<'a, 'xml>, set: &str) -> impl Iterator<Item = Node<'a, 'xml>> {
    child(parent, set).into_iter().flat_map(|set| set.children()).filter(Node::is_element)
}

/// The text of a child, unless that is missing or empty.
fn text(parent: Node<'_, '_>, name: &str) -> Option<String> {
    let text = child(parent, name)?.text()?.trim();
    (!text.is_empty()).then(|| text.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const STOPPED: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
        <DescribeInstancesResponse xmlns="http://ec2.amazonaws.com/doc/2016-11-15/">
          <reservationSet><item><groupSet/><instancesSet><item>
            <instanceState><name>stopped</name><code>80</code></instanceState>
            <tagSet><item><name>terminated</name></item></tagSet>
            <instanceId>i-1</instanceId>
          </item></instancesSet></item></reservationSet>
          <nextToken>a&amp;b</nextToken>
        </DescribeInstancesResponse>"#;

    fn decode(status: StatusCode, body: &str) -> Result<Page<Instance>, CallError> {
        page("DescribeInstances", status, body, instances)
    }

    #[test]
    fn a_page_has_its_instances_and_the_next_token() {
        let page = decode(StatusCode::OK, STOPPED).unwrap();
        assert_eq!(page.items, [Instance { id: "i-1".into(), state: "stopped".into() }]);
        assert_eq!(page.next_token.as_deref(), Some("a&b"));
    }

    #[test]
    fn only_a_whole_answer_to_the_action_is_a_page() {
        for body in [
            &STOPPED[..STOPPED.len() - 30],
            &STOPPED.replace("instanceState", "other"),
            &STOPPED.replace("DescribeInstances", "DescribeVolumes"),
            "<html><body>Sign in</body></html>",
            "",
        ] {
            let page = decode(StatusCode::OK, body);
            assert!(matches!(page, Err(CallError::Malformed)), "{body}");
        }
    }

    #[test]
    fn throttling_is_transient_and_a_missing_right_is_not() {
        for (code, is_transient) in
            [("RequestLimitExceeded", true), ("UnauthorizedOperation", false)]
        {
            let error =
                format!("<Error><Code>{code}</Code><Message>&apos;no&apos;</Message></Error>");
            let body = format!("<Response><Errors>{error}</Errors></Response>");
            let error = decode(StatusCode::BAD_REQUEST, &body).unwrap_err();
            assert_eq!(error.to_string(), format!("answered 400 {code} 'no'"));
            assert_eq!(error.is_transient(), is_transient);
        }
    }
}
