//! Hosts and URL prefixes that a policy lists.

use std::fmt;

use url::{Host, Url};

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
enum Hosts {
    Any,
    Below(String),
    Only(String),
}

impl Endpoint {
    pub fn parse(written: &str) -> Result<Self, String> {
        let (scheme, rest) = match written.split_once("://") {
            Some((scheme, rest)) => (Some(scheme.to_ascii_lowercase()), rest),
            None => (None, written),
        };
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse().map_err(|_| "invalid port")?)),
            _ => (authority, None),
        };
        let normal = |host: &str| match Host::parse(host) {
            _ if host.contains('*') => Err("`*` can only stand first, as in `*.example.com`".to_owned()),
            Ok(host) => Ok(host.to_string().trim_end_matches('.').to_owned()),
            Err(error) => Err(error.to_string()),
        };
        let hosts = match host.strip_prefix("*.") {
            _ if host == "*" => Hosts::Any,
            Some(parent) => Hosts::Below(format!(".{}", normal(parent)?)),
            None => Hosts::Only(normal(host)?),
        };
        let path = path.strip_suffix("/*").unwrap_or(path).trim_end_matches('/');
        if path.contains(['*', '?', '#']) {
            return Err("a path is a plain prefix, without `*`, `?` or `#`".to_owned());
        }
        let path = Url::parse(&format!("http://host{path}")).map_err(|error| error.to_string())?;
        let path = path.path().trim_end_matches('/').to_owned();
        Ok(Self { written: written.to_owned(), scheme, hosts, port, path })
    }

    pub fn matches(&self, url: &Url) -> bool {
        let Some(host) = url.host_str() else { return false };
        self.matches_host(host.strip_suffix('.').unwrap_or(host))
            && self.scheme.as_ref().is_none_or(|scheme| scheme == url.scheme())
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
            && (self.path.is_empty() || self.matches_path(url.path()))
    }

    fn matches_host(&self, host: &str) -> bool {
        match &self.hosts {
            Hosts::Any => true,
            Hosts::Below(suffix) => host.ends_with(suffix),
            Hosts::Only(only) => host == only,
        }
    }

    fn matches_path(&self, path: &str) -> bool {
        let Some(rest) = path.strip_prefix(&self.path) else { return false };
        // Some servers decode `%2f` or drop `;x` before they resolve `..`, which would climb out of the prefix.
        let decoded = rest.to_ascii_lowercase().replace("%2e", ".").replace("%2f", "/").replace("%5c", "/");
        (rest.is_empty() || rest.starts_with('/')) && !decoded.split(['/', ';']).any(|segment| segment == "..")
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
    if authority.is_empty() || authority.contains(unclear) || text.contains(char::is_control) {
        return Err("clients could read different hosts in it; write it as scheme://host/path".to_owned());
    }
    Ok(url)
}
