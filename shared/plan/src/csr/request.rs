//! The checks that need nothing but the request.
//!
//! We check the request with our parser, but the signer reads it with Go's. So anything that two
//! parsers could read differently, such as a second PEM block or a repeated extension, is denied.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use reconciler_model::CsrSpec;
use reconciler_model::names::quoted;
use x509_parser::oid_registry::{
    OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_KEY_USAGE, OID_X509_EXT_SUBJECT_ALT_NAME,
};
use x509_parser::prelude::{
    AttributeTypeAndValue, FromDer, GeneralName, ParsedCriAttribute, ParsedExtension,
    X509CertificationRequest, X509Extension,
};

use crate::net::dns;

/// The signer's default is a year, and a kubelet asks for no particular lifetime.
const MAX_EXPIRATION_SECONDS: i64 = 367 * 24 * 3600;
const NEEDED_USAGES: [&str; 2] = ["digital signature", "server auth"];
/// A kubelet with an RSA key adds this.
const OPTIONAL_USAGE: &str = "key encipherment";

/// What a certificate would be valid for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Names {
    /// DNS names, in lower case and without a final dot.
    pub dns: Vec<String>,
    pub ips: Vec<IpAddr>,
}

/// The names that a request by the node `requester` asks for, or the reason to deny it.
pub fn inspect(spec: &CsrSpec, requester: &str) -> Result<Names, String> {
    check_usages(&spec.usages)?;
    if let Some(seconds) =
        spec.expiration_seconds.filter(|seconds| *seconds > MAX_EXPIRATION_SECONDS)
    {
        return Err(format!("its lifetime of {seconds} s is longer than 367 days"));
    }
    let der = der(&spec.request).ok_or("it is not exactly one PEM certificate request")?;
    let Ok(([], request)) = X509CertificationRequest::from_der(&der) else {
        return Err("it is not a well-formed certificate request".into());
    };
    request
        .verify_signature()
        .map_err(|_| "its signature is wrong, or of a kind that no kubelet makes")?;

    let subject = &request.certification_request_info.subject;
    if !is_only(subject.iter_common_name(), &format!("system:node:{requester}")) {
        return Err(format!("its common name is not its requester, system:node:{requester}"));
    }
    if !is_only(subject.iter_organization(), "system:nodes") {
        return Err("its organisation is not system:nodes alone".into());
    }
    match request.certification_request_info.attributes() {
        [attribute] => match attribute.parsed_attribute() {
            ParsedCriAttribute::ExtensionRequest(request) => names(&request.extensions),
            _ => names(&[]),
        },
        [] => names(&[]),
        _ => Err("it has more than one attribute".into()),
    }
}

fn check_usages(usages: &[String]) -> Result<(), String> {
    let is_allowed = |usage: &str| NEEDED_USAGES.contains(&usage) || usage == OPTIONAL_USAGE;
    if let Some(extra) = usages.iter().find(|usage| !is_allowed(usage)) {
        return Err(format!("it asks for the usage {}", quoted(extra)));
    }
    match NEEDED_USAGES.into_iter().find(|needed| !usages.iter().any(|usage| usage == needed)) {
        Some(missing) => Err(format!("it lacks the usage {missing:?}")),
        None => Ok(()),
    }
}

fn der(request: &str) -> Option<Vec<u8>> {
    let pem = String::from_utf8(BASE64_STANDARD.decode(request).ok()?).ok()?;
    let body = pem.trim().strip_prefix("-----BEGIN CERTIFICATE REQUEST-----")?;
    let body = body.strip_suffix("-----END CERTIFICATE REQUEST-----")?;
    BASE64_STANDARD.decode(body.split_ascii_whitespace().collect::<String>()).ok()
}

fn is_only<'a>(
    values: impl Iterator<Item = &'a AttributeTypeAndValue<'a>>,
    expected: &str,
) -> bool {
    values.map(|value| value.as_str().ok()).eq([Some(expected)])
}

fn names(extensions: &[X509Extension<'_>]) -> Result<Names, String> {
    let mut names = None;
    for extension in extensions {
        let matters =
            [OID_X509_EXT_SUBJECT_ALT_NAME, OID_X509_EXT_BASIC_CONSTRAINTS, OID_X509_EXT_KEY_USAGE];
        match extension.parsed_extension() {
            ParsedExtension::SubjectAlternativeName(list) if names.is_none() => {
                names = Some(&list.general_names)
            }
            ParsedExtension::BasicConstraints(constraints) if !constraints.ca => {}
            ParsedExtension::KeyUsage(usage) if !usage.key_cert_sign() => {}
            ParsedExtension::BasicConstraints(_) | ParsedExtension::KeyUsage(_) => {
                return Err("it asks for a CA certificate".into());
            }
            _ if matters.contains(&extension.oid) => {
                return Err("an extension is repeated or malformed".into());
            }
            // The signer copies no other extension.
            _ => {}
        }
    }
    let list = names.filter(|list| !list.is_empty()).ok_or("it has no DNS name or IP address")?;
    let mut names = Names::default();
    for name in list {
        match name {
            GeneralName::DNSName(name) => names.dns.push(dns_name(name)?),
            GeneralName::IPAddress(bytes) => {
                names.ips.push(ip(bytes).ok_or("an IP address is malformed")?)
            }
            GeneralName::RFC822Name(_) => return Err("it asks for an e-mail address".into()),
            GeneralName::URI(_) => return Err("it asks for a URI".into()),
            _ => return Err("it asks for a name that is neither DNS nor IP".into()),
        }
    }
    Ok(names)
}

fn dns_name(given: &str) -> Result<String, String> {
    let name = dns::normalize(given);
    match dns::forbidden(&name) {
        Some(problem) => Err(format!("the name {} {problem}", quoted(given))),
        None => Ok(name),
    }
}

fn ip(bytes: &[u8]) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    Some(v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use rcgen::{
        BasicConstraints, CertificateParams, CustomExtension, DnType, IsCa, KeyPair, SanType,
    };

    use super::*;

    fn pem(names: &[&str], change: impl FnOnce(&mut CertificateParams)) -> String {
        let mut params =
            CertificateParams::new(Vec::from_iter(names.iter().map(|&n| n.to_owned()))).unwrap();
        params.distinguished_name.push(DnType::CommonName, "system:node:a");
        params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
        change(&mut params);
        params.serialize_request(&KeyPair::generate().unwrap()).unwrap().pem().unwrap()
    }

    fn spec(pem: &str) -> CsrSpec {
        let usages = NEEDED_USAGES.map(str::to_owned).to_vec();
        CsrSpec { request: BASE64_STANDARD.encode(pem), usages, ..CsrSpec::default() }
    }

    #[track_caller]
    fn assert_denied(spec: &CsrSpec, word: &str) {
        let reason = inspect(spec, "a").unwrap_err().to_string();
        assert!(reason.contains(word), "{reason}");
    }

    #[test]
    fn a_captured_request_gives_its_names_to_its_own_node_only() {
        let review =
            include_str!("../../../../tests/data/admission-review-validating-csr-create.json");
        let review: serde_json::Value = serde_json::from_str(review).unwrap();
        let spec = serde_json::from_value(review["request"]["object"]["spec"].clone()).unwrap();
        let names =
            Names { dns: vec!["worker-1".into()], ips: vec!["192.0.2.11".parse().unwrap()] };
        assert_eq!(inspect(&spec, "worker-1"), Ok(names));
        assert_denied(&spec, "common name");
    }

    #[test]
    fn names_that_no_kubelet_has_are_denied() {
        for name in
            ["kubernetes", "KUBERNETES.default.svc", "kubernetes.", "*.a", "a*", "a b", "a\0b", "."]
        {
            assert_denied(&spec(&pem(&["a", name], |_| {})), "the name");
        }
        assert_denied(&spec(&pem(&[], |_| {})), "no DNS name or IP");
        let with = |name| spec(&pem(&["a"], |params| params.subject_alt_names.push(name)));
        assert_denied(&with(SanType::Rfc822Name("a@example.com".try_into().unwrap())), "e-mail");
        assert_denied(&with(SanType::URI("spiffe://a".try_into().unwrap())), "URI");
        assert!(inspect(&spec(&pem(&["kubernetes-1"], |_| {})), "a").is_ok());
    }

    #[test]
    fn more_than_serving_is_denied() {
        let honest = spec(&pem(&["a"], |_| {}));
        let using = |usages: &[&str]| CsrSpec {
            usages: usages.iter().map(|&u| u.into()).collect(),
            ..honest.clone()
        };
        assert!(
            inspect(&using(&["server auth", "key encipherment", "digital signature"]), "a").is_ok()
        );
        assert_denied(&using(&["digital signature", "server auth", "client auth"]), "client auth");
        assert_denied(&using(&["digital signature"]), "server auth");
        assert_denied(
            &CsrSpec { expiration_seconds: Some(MAX_EXPIRATION_SECONDS + 1), ..honest },
            "lifetime",
        );
        assert_denied(
            &spec(&pem(&["a"], |p| p.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))),
            "CA",
        );
        let masters =
            pem(&["a"], |p| p.distinguished_name.push(DnType::OrganizationName, "system:masters"));
        assert_denied(&spec(&masters), "organisation");
    }

    #[test]
    fn what_two_parsers_could_read_differently_is_denied() {
        let honest = pem(&["a"], |_| {});
        assert_denied(&spec(&format!("{honest}{honest}")), "exactly one");
        let second =
            CustomExtension::from_oid_content(&[2, 5, 29, 17], b"\x30\x03\x82\x01b".to_vec());
        assert_denied(
            &spec(&pem(&["a"], |params| params.custom_extensions.push(second))),
            "repeated",
        );
    }

    #[test]
    fn no_damage_to_a_request_panics_or_changes_its_names() {
        let honest = spec(&pem(&["a", "10.0.0.1", "fd00::1"], |_| {}));
        let names = inspect(&honest, "a").unwrap();
        let original = der(&honest.request).unwrap();
        let mut random = fastrand::Rng::with_seed(5);
        let mut denied = 0;
        for _ in 0..3000 {
            let mut der = original.clone();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..der.len());
                match random.u8(..3) {
                    0 => der[at] ^= 1 << random.u8(..8),
                    1 => der.insert(at, random.u8(..)),
                    _ => _ = der.remove(at),
                }
            }
            let body = BASE64_STANDARD.encode(der);
            let pem = format!(
                "-----BEGIN CERTIFICATE REQUEST-----\n{body}\n-----END CERTIFICATE REQUEST-----\n"
            );
            match inspect(&spec(&pem), "a") {
                Ok(found) => assert_eq!(found, names),
                Err(_) => denied += 1,
            }
        }
        assert!(denied > 2900, "only {denied} were denied");
    }
}
