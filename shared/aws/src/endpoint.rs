//! Where a call goes.

use url::Url;

use crate::Error;

/// The prefix of each partition's regions, its domain, and its dual-stack domain.
const PARTITIONS: [(&str, &str, &str); 6] = [
    ("cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"),
    ("eusc-", "amazonaws.eu", "api.amazonwebservices.eu"),
    ("eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"),
    ("us-iso-", "c2s.ic.gov", "api.aws.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov", "api.aws.scloud"),
    ("us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"),
];
const MAIN_PARTITION: (&str, &str, &str) = ("", "amazonaws.com", "api.aws");

pub(crate) struct Service {
    /// The name in signatures and host names.
    pub(crate) name: &'static str,
    /// The name in settings, such as `AWS_ENDPOINT_URL_SECRETS_MANAGER`.
    pub(crate) id: &'static str,
    pub(crate) content_type: &'static str,
}

/// The resource that a call is about.
pub(crate) struct Target<'a> {
    pub(crate) service: &'static Service,
    /// The region in the resource's ARN, URL or providerID, if it has one.
    pub(crate) region: Option<&'a str>,
    /// The resource's own endpoint, which replaces the region's.
    pub(crate) endpoint: Option<Url>,
}

/// What the environment or the profile says about a service's endpoint.
#[derive(Default)]
pub(crate) struct EndpointSettings {
    pub(crate) region: String,
    pub(crate) url: Option<String>,
    pub(crate) use_fips: bool,
    pub(crate) use_dual_stack: bool,
}

impl EndpointSettings {
    /// The configured endpoint if there is one, then the target's own, then the region's.
    pub(crate) fn resolve(&self, target: &Target<'_>) -> Result<Url, Error> {
        let service = target.service.name;
        match (&self.url, &target.endpoint) {
            (Some(url), _) => {
                url.parse().map_err(|source| Error::InvalidEndpoint { service, source })
            }
            (None, Some(url)) => Ok(url.clone()),
            (None, None) => self.regional(service),
        }
    }

    fn regional(&self, service: &str) -> Result<Url, Error> {
        let region = &self.region;
        let partition = PARTITIONS.into_iter().find(|(prefix, ..)| region.starts_with(prefix));
        let (_, domain, dual_stack_domain) = partition.unwrap_or(MAIN_PARTITION);
        let domain = if self.use_dual_stack { dual_stack_domain } else { domain };
        // In GovCloud, the ordinary IPv4 hosts of EC2 and SQS are their FIPS hosts.
        let is_always_fips = region.starts_with("us-gov-") && !self.use_dual_stack;
        let fips = if self.use_fips && !is_always_fips { "-fips" } else { "" };
        let is_plain = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        let url = format!("https://{service}{fips}.{region}.{domain}").parse().ok();
        url.filter(|_| is_plain).ok_or_else(|| Error::InvalidRegion(region.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_follows_the_partition_fips_and_dual_stack() {
        for (region, use_fips, use_dual_stack, host) in [
            ("eu-west-1", false, false, "sqs.eu-west-1.amazonaws.com"),
            ("cn-north-1", false, false, "sqs.cn-north-1.amazonaws.com.cn"),
            ("eusc-de-east-1", false, false, "sqs.eusc-de-east-1.amazonaws.eu"),
            ("us-isob-east-1", false, false, "sqs.us-isob-east-1.sc2s.sgov.gov"),
            ("us-east-2", true, false, "sqs-fips.us-east-2.amazonaws.com"),
            ("us-east-2", false, true, "sqs.us-east-2.api.aws"),
            ("us-east-2", true, true, "sqs-fips.us-east-2.api.aws"),
            ("us-gov-west-1", true, false, "sqs.us-gov-west-1.amazonaws.com"),
        ] {
            let settings =
                EndpointSettings { region: region.into(), url: None, use_fips, use_dual_stack };
            assert_eq!(settings.regional("sqs").unwrap().authority(), host);
        }
    }

    #[test]
    fn a_region_cannot_name_another_host() {
        let settings = EndpointSettings { region: "example.com/".into(), ..Default::default() };
        assert!(matches!(settings.regional("sqs"), Err(Error::InvalidRegion(_))));
    }
}
