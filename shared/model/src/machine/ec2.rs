//! The EC2 instance that a providerID names.

use crate::Node;

/// An EC2 instance. A kubelet can choose its own providerID, so both parts are checked: they go
/// into a request and a host name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ec2Instance<'a> {
    id: &'a str,
    region: Option<&'a str>,
}

impl<'a> Ec2Instance<'a> {
    /// The instance in a providerID such as `aws:///eu-west-1a/i-0123456789abcdef0`.
    pub fn of(node: &'a Node) -> Option<Self> {
        let path = node.spec.provider_id.strip_prefix("aws://")?.trim_start_matches('/');
        let (region, id) = match path.split_once('/') {
            Some((zone, id)) => (Some(region_of(zone)?), id),
            None => (None, path),
        };
        let digits = id.strip_prefix("i-")?;
        let is_valid =
            matches!(digits.len(), 8 | 17) && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        is_valid.then_some(Self { id, region })
    }

    pub fn id(self) -> &'a str {
        self.id
    }

    /// The instance's region, if the providerID has a zone.
    pub fn region(self) -> Option<&'a str> {
        self.region
    }
}

/// The name of every zone starts with its region, which ends at the first number. That also holds
/// for a Local Zone such as `us-west-2-lax-1a`.
fn region_of(zone: &str) -> Option<&str> {
    let (words, rest) = zone.split_at(zone.find(|character: char| character.is_ascii_digit())?);
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    let is_plain = words.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    (is_plain && words.ends_with('-')).then(|| &zone[..words.len() + digits])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(provider_id: &str) -> Node {
        let mut node = Node::default();
        node.spec.provider_id = provider_id.into();
        node
    }

    #[test]
    fn the_region_comes_from_the_zone() {
        for (provider_id, region) in [
            ("aws:///eu-west-1a/i-0123abcd", Some("eu-west-1")),
            ("aws://us-gov-west-1b/i-0123abcd", Some("us-gov-west-1")),
            ("aws:///us-west-2-lax-1a/i-0123abcd", Some("us-west-2")),
            ("aws:////i-0123abcd", None),
        ] {
            let expected = Ec2Instance { id: "i-0123abcd", region };
            assert_eq!(Ec2Instance::of(&node(provider_id)), Some(expected));
        }
    }

    #[test]
    fn anything_else_names_no_instance() {
        for provider_id in [
            "talos://aws/10.0.0.1",
            "aws:///eu-west-1a/",
            "aws:///eu-west-1a/i-*",
            "aws:///eu-west-1a/i-0123abcd&Action=Other",
            "aws:///example.com#-1/i-0123abcd",
            "aws:///s3-1/i-0123abcd",
        ] {
            assert_eq!(Ec2Instance::of(&node(provider_id)), None, "{provider_id}");
        }
    }
}
