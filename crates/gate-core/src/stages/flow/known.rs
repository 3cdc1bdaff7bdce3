//! The values of one kind that a policy lists. A look-up costs the same however many there are.

use foldhash::HashSet;

use super::text::normal;

const MAX_PREFIXES: usize = 16;

#[derive(Debug)]
pub struct Known(HashSet<String>);

impl Known {
    pub fn new(kind: &str, written: &[String]) -> Result<Self, &'static str> {
        let entry = |written: &String| {
            let inner = written.strip_prefix('*').unwrap_or(written);
            let is_valid = !inner.strip_suffix("/*").unwrap_or(inner).contains('*');
            is_valid.then(|| normal(kind, written)).ok_or("`*` can stand first, or last after a `/`")
        };
        written.iter().map(entry).collect::<Result<_, _>>().map(Self)
    }

    /// `value` is normalised.
    pub fn contains(&self, value: &str) -> bool {
        let climbs = || {
            value.split(['/', ';', '?', '#']).any(|segment| segment == "..")
                || value.contains("%2e")
                || value.contains('\\')
        };
        let ends = value.match_indices(['/', '?', '#']).map(|(end, _)| end).chain([value.len()]).take(MAX_PREFIXES);
        self.0.contains("*")
            || self.matches(value)
            || (!climbs() && ends.filter_map(|end| value.get(..end)).any(|prefix| self.matches(&format!("{prefix}/*"))))
    }

    /// A leading `*` stands for a user or a subdomain, so never for a separator behind which another address could hide.
    fn matches(&self, value: &str) -> bool {
        const LONGEST_NAME: usize = 256;
        let is_name = |c: char| c.is_alphanumeric() || matches!(c, '.' | '_' | '+' | '-' | '\'');
        let name = value.char_indices().take(LONGEST_NAME).take_while(|(_, c)| is_name(*c));
        let mut rests = name.filter_map(|(at, c)| value.get(at + c.len_utf8()..));
        (!value.contains('*') || value.ends_with("/*"))
            && (self.0.contains(value) || rests.any(|rest| self.0.contains(&format!("*{rest}"))))
    }
}
