//! HTTP requests.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::sync::LazyLock;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::Deserialize;
use url::{Host, Url};

use super::{Contract, OnFail, Report, World, argument};
use crate::endpoint::{Endpoint, parse_url};
use crate::policy::{Names, Place, Problem};
use crate::text::{list, listed, quote};
use crate::value::{Map, Value};
use crate::verdict::{Code, Finding, Stage};

/// IANA's special-purpose ranges that are not globally reachable, with multicast, and Azure's host address.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
    ::/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20 4000::/2 8000::/1";
const LOCAL_DOMAINS: &str = "localhost local localdomain internal intranet lan home corp arpa svc";
const MAX_LOOKUPS: usize = 100;

/// Looks a host name up. It may block.
pub type Resolver<'a> = &'a mut dyn FnMut(&str) -> Result<Vec<IpAddr>, String>;

/// Keeps requests to the listed hosts, or else to public ones.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "HttpContract")]
pub struct Settings {
    /// The arguments to check; `url` by default.
    arg: Names,
    /// The argument with the method. A call without it is a GET.
    method_arg: String,
    methods: Vec<String>,
    /// Hosts (`api.example.com`, `*.example.org`), each with an optional scheme, port and path prefix.
    hosts: Option<Vec<String>>,
    /// Look up names that no list vouches for, and refuse those that lead to a private address.
    resolve: bool,
    on_fail: OnFail,
}

impl Default for Settings {
    fn default() -> Self {
        let methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"].map(Into::into).into();
        Self {
            arg: "url".into(),
            method_arg: "method".into(),
            methods,
            hosts: None,
            resolve: true,
            on_fail: OnFail::Block,
        }
    }
}

impl super::Settings for Settings {
    const KEY: &str = "http";
    const CLASS: &str = "HTTPRequestContract";

    fn on_fail(&self) -> OnFail {
        self.on_fail
    }

    fn compile(self, place: &Place, _: &Path) -> Result<Box<dyn Contract>, Problem> {
        let hosts = self.hosts.as_deref().map(|hosts| Endpoint::parse_all(hosts, &place.join("hosts"))).transpose()?;
        Ok(Box::new(Http { hosts, settings: self }))
    }
}

#[derive(Debug)]
struct Http {
    settings: Settings,
    hosts: Option<Vec<Endpoint>>,
}

impl Contract for Http {
    fn inspect(&self, args: &Map, world: &World, report: &mut Report) {
        let Settings { arg, method_arg, methods, .. } = &self.settings;
        let given = argument(args, method_arg).filter(|method| **method != Value::Null);
        if let Some(method) = given.and_then(|method| report.as_text(method_arg, method))
            && !methods.iter().any(|allowed| allowed.eq_ignore_ascii_case(method))
        {
            report
                .refuse("methods", format!("the method {} is not allowed; allowed: {}", quote(method), list(methods)));
        } else if given.is_none() && self.needs_method() {
            report.refuse("methods", format!("a call without args.{method_arg} is a GET; allowed: {}", list(methods)));
        }
        for text in report.texts(args, arg) {
            match parse_url(text) {
                Ok(url) if matches!(url.scheme(), "http" | "https") => self.check_url(&url, text, world, report),
                Ok(_) => report.unreadable("url", format!("{} is not an http or https URL", quote(text))),
                Err(cause) => report.unreadable("url", format!("the URL cannot be checked: {cause}")),
            }
        }
        if report.hosts.len() > MAX_LOOKUPS {
            report.unreadable("url", format!("one call may name at most {MAX_LOOKUPS} hosts"));
        }
    }
}

impl Http {
    fn needs_method(&self) -> bool {
        !self.settings.methods.iter().any(|method| method.eq_ignore_ascii_case("GET"))
    }

    fn check_url(&self, url: &Url, written: &str, world: &World, report: &mut Report) {
        let host = url.host_str().unwrap_or_default();
        let mut vouched = false;
        for endpoints in [self.hosts.as_deref(), world.scope.endpoints()].into_iter().flatten() {
            let mut matching = endpoints.iter().filter(|endpoint| endpoint.matches(url, written)).peekable();
            if matching.peek().is_none() {
                let (shown, allowed) =
                    (format!("{host}{}", url.path()), list(endpoints.iter().map(Endpoint::to_string)));
                report.refuse("hosts", format!("{} is not an allowed address; allowed: {allowed}", quote(&shown)));
            }
            vouched |= matching.any(Endpoint::names_hosts);
        }
        let is_public = match url.host() {
            _ if vouched => return,
            Some(Host::Domain(name)) => {
                name.trim_end_matches('.').rsplit_once('.').is_some_and(|(_, top)| !listed(LOCAL_DOMAINS, top))
            }
            Some(Host::Ipv4(address)) => is_public(address.into()),
            Some(Host::Ipv6(address)) => is_public(address.into()),
            None => false,
        };
        if !is_public {
            report
                .refuse("public", format!("{} is not a public address, and the policy does not list it", quote(host)));
        } else if self.settings.resolve && url.domain().is_some() && report.hosts.last().is_none_or(|last| last != host)
        {
            report.hosts.push(host.to_owned());
        }
    }
}

/// The last step of a decision, since the look-up itself tells a stranger's name server the name.
pub fn check_addresses(hosts: &[String], resolve: Resolver) -> Option<Finding> {
    hosts.iter().find_map(|host| {
        let (code, cause) = match resolve(host) {
            Ok(addresses) if addresses.is_empty() => (Code::PreconditionError, "has no address".to_owned()),
            Ok(addresses) if addresses.iter().copied().all(is_public) => return None,
            Ok(_) => (Code::PreconditionFailed, "leads to an address that is not public".to_owned()),
            Err(cause) => (Code::PreconditionError, format!("could not be resolved: {cause}")),
        };
        let finding = Finding::new(Stage::Contracts, code, format!("{} {cause}", quote(host))).by_rule("http.public");
        Some(Finding { contract: Some(<Settings as super::Settings>::CLASS.into()), ..finding })
    })
}

fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<Vec<IpNet>> =
        LazyLock::new(|| NOT_PUBLIC.split(' ').filter_map(|net| net.parse().ok()).collect());
    // An IPv6-only network reaches IPv4 through NAT64, so the address inside is what counts.
    let address = match address.to_canonical() {
        IpAddr::V6(v6) if v6.segments().starts_with(&[0x64, 0xff9b, 0, 0, 0, 0]) => {
            Ipv4Addr::from(v6.to_bits() as u32).into()
        }
        other => other,
    };
    !RANGES.iter().any(|range| range.contains(&address))
}
