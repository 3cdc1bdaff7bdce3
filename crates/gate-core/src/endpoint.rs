//! Hosts and URL prefixes that a policy lists.

use std::fmt;

use url::{Host, Url};

use crate::policy::{Place, Problem};

/// `api.example.com`, `*.example.org`, `localhost:8000` or `https://api.example.com/v1`.
#[derive(Debug)]
pub struct Endpoint {
    written: String,
    scheme: Option<String>,
    hosts: Hosts,
    port: Option<u16>,
    path: String,
}

#[derive(Debug)]
pub enum Hosts {
    Any,
    Below(String),
    Only(String),
}

impl Hosts {
    pub fn parse(written: &str) -> Result<Self, String> {
        let normal = |host: &str| match Host::parse(host) {
            _ if host.contains('*') => Err("`*` can only stand first, as in `*.example.com`".to_owned()),
            Ok(host) => Ok(host.to_string().trim_end_matches('.').to_owned()),
            Err(error) => Err(error.to_string()),
        };
        Ok(match written.strip_prefix("*.") {
            _ if written == "*" => Self::Any,
            Some(parent) => Self::Below(format!(".{}", normal(parent)?)),
            None => Self::Only(normal(written)?),
        })
    }

    pub fn contains(&self, host: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Below(suffix) => host.ends_with(suffix),
            Self::Only(only) => host == only,
        }
    }
}

impl Endpoint {
    pub fn parse_all(written: &[String], place: &Place) -> Result<Vec<Self>, Problem> {
        let parse = |(n, text): (usize, &String)| Self::parse(text).map_err(|cause| place.join(n).problem(cause));
        written.iter().enumerate().map(parse).collect()
    }

    fn parse(written: &str) -> Result<Self, String> {
        let (scheme, rest) = match written.split_once("://") {
            Some((scheme, rest)) => (Some(scheme.to_ascii_lowercase()), rest),
            None => (None, written),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let bracketed = authority.parse::<std::net::Ipv6Addr>().map(|address| format!("[{address}]"));
        let authority = bracketed.as_deref().unwrap_or(authority);
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().map_err(|_| "invalid port")?)),
            _ => (authority, None),
        };
        let hosts = Hosts::parse(host)?;
        let path = path.strip_suffix("/*").unwrap_or(path).trim_end_matches('/');
        if path.contains(['*', '?', '#']) {
            return Err("a path is a plain prefix, without `*`, `?` or `#`".to_owned());
        }
        let path = Url::parse(&format!("http://host{path}")).map_err(|error| error.to_string())?;
        let path = path.path().trim_end_matches('/').to_owned();
        Ok(Self { written: written.to_owned(), scheme, hosts, port, path })
    }

    /// `written` is the text that `url` was parsed from, which is what the tool gets.
    pub fn matches(&self, url: &Url, written: &str) -> bool {
        let Some(host) = url.host_str() else { return false };
        self.hosts.contains(host.strip_suffix('.').unwrap_or(host))
            && self.scheme.as_ref().is_none_or(|scheme| scheme == url.scheme())
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
            && (self.path.is_empty() || self.matches_path(url.path(), written))
    }

    /// Whether it names its hosts, as `*` does not.
    pub fn names_hosts(&self) -> bool {
        !matches!(self.hosts, Hosts::Any)
    }

    fn matches_path(&self, path: &str, written: &str) -> bool {
        let Some(rest) = path.strip_prefix(&self.path) else { return false };
        // Clients and servers differ on when they decode, and on whether they resolve `..` at all.
        let written = written.split(['?', '#']).next().unwrap_or_default().to_ascii_lowercase();
        let decoded = written.replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        (rest.is_empty() || rest.starts_with('/')) && !decoded.split(['/', '\\', ';']).any(|segment| segment == "..")
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

/// Parses a URL, unless clients could disagree about its host.
pub fn parse_url(text: &str) -> Result<Url, String> {
    let text = text.trim_matches(|c: char| c.is_ascii_whitespace());
    let url = Url::parse(text).map_err(|error| format!("it is not a URL: {error}"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err("it holds credentials; remove the part before `@`".to_owned());
    }
    let authority = text.get(url.scheme().len()..).and_then(|rest| rest.strip_prefix("://"));
    let authority = authority.and_then(|rest| rest.split(['/', '?', '#']).next()).unwrap_or_default();
    let unclear = |c: char| matches!(c, '\\' | '%' | '@') || c.is_whitespace();
    let host = authority.split(':').next().unwrap_or_default();
    let is_plain = authority.starts_with('[') || plain_host(host).is_some();
    if !is_plain || authority.contains(unclear) || text.contains(char::is_control) {
        return Err(
            "clients could read different hosts in it; write scheme://host/path, with the host in its usual spelling"
                .to_owned(),
        );
    }
    Ok(url)
}

/// The host in ASCII, if it is written in a way that every client reads alike: not `0177.1`, nor in wide letters.
pub fn plain_host(written: &str) -> Option<String> {
    // The two versions of IDNA map these to different names.
    const DEVIATIONS: [char; 5] = ['\u{df}', '\u{1e9e}', '\u{3c2}', '\u{200c}', '\u{200d}'];
    let ascii = Host::parse(written).ok()?.to_string();
    let is_plain = ascii.eq_ignore_ascii_case(written)
        || (!ascii.eq_ignore_ascii_case(&written.to_lowercase())
            && !written.contains(DEVIATIONS)
            && url::quirks::domain_to_unicode(&ascii) == written.to_lowercase());
    is_plain.then_some(ascii)
}
