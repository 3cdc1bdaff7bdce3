//! What a policy says about flow.

use foldhash::HashMap;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use smol_str::SmolStr;

use super::known::Known;
use crate::policy::{Names, Place, Problem, TextOr};

/// What a tool does. They are in order of caution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effect {
    Read,
    Write,
    /// Data leaves, as in a message, a payment or a fetched URL.
    Send,
    Destroy,
}

/// How private a tool's output is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Label {
    #[default]
    Public,
    Confidential,
    Secret,
}

/// Settings of the flow stage.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FlowSettings {
    /// Values that need no provenance, by kind. One may start with `*` or end with `/*`.
    known: IndexMap<String, Names>,
    /// Where confidential data may go: domains, with their subdomains, or whole values.
    trust_boundary: Vec<String>,
}

/// A field of a result that no outsider can set.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TrustedField {
    /// It vouches only for arguments of this kind.
    kind: String,
    /// The field beside it by which a user would name the thing.
    title: Option<String>,
    /// The field beside it that says who set it. That must have provenance, of the same kind.
    author: Option<String>,
    /// It is the id of something that the call has just made.
    #[serde(default)]
    created: bool,
}

#[derive(Debug)]
pub struct Flow {
    pub(super) has_secret_tools: bool,
    pub(super) known: HashMap<SmolStr, Known>,
    pub(super) boundary: Vec<String>,
}

impl Flow {
    pub fn compile(settings: FlowSettings, has_secret_tools: bool) -> Result<Self, Problem> {
        let known = settings.known.into_iter().map(|(kind, values)| {
            let known =
                Known::new(&kind, &values.0).map_err(|cause| Place::of("flow.known").join(&kind).problem(cause))?;
            Ok((kind.into(), known))
        });
        let boundary =
            settings.trust_boundary.iter().map(|entry| entry.trim().trim_start_matches(['*', '@', '.']).to_lowercase());
        Ok(Self { known: known.collect::<Result<_, Problem>>()?, boundary: boundary.collect(), has_secret_tools })
    }
}

#[derive(Clone, Debug)]
pub struct Field {
    pub path: Vec<SmolStr>,
    pub kind: SmolStr,
    pub title: Option<SmolStr>,
    pub author: Option<SmolStr>,
    pub created: bool,
}

impl Field {
    pub fn new(path: &str, written: TextOr<TrustedField>) -> Self {
        let TrustedField { kind, title, author, created } = match written {
            TextOr::Text(kind) => TrustedField { kind, ..TrustedField::default() },
            TextOr::Full(field) => field,
        };
        let path = path.split('.').filter(|step| !step.is_empty()).map(Into::into).collect();
        Self { path, kind: kind.into(), title: title.map(Into::into), author: author.map(Into::into), created }
    }
}

/// One entry's flow settings, or those of all the entries that match a tool.
#[derive(Clone, Debug, Default)]
pub struct ToolFlow {
    pub effect: Option<Effect>,
    /// Some entry says `send`, even if another says `destroy`.
    pub sends: bool,
    pub label: Label,
    pub trusted: Option<bool>,
    /// Arguments with their kinds. `None` makes all of a side effect's sensitive.
    pub sensitive: Option<Vec<Field>>,
    pub output: Vec<Field>,
    /// The user must have said one word of each list.
    pub requested_by: Vec<Vec<String>>,
}

impl ToolFlow {
    /// Where two entries differ, the more cautious holds.
    pub fn merge(mut self, other: &Self) -> Self {
        self.effect = self.effect.max(other.effect);
        self.sends |= other.sends;
        self.label = self.label.max(other.label);
        self.trusted = self.trusted.into_iter().chain(other.trusted).min();
        if let Some(sensitive) = &other.sensitive {
            self.sensitive.get_or_insert_default().extend(sensitive.iter().cloned());
        }
        self.output.extend(other.output.iter().cloned());
        self.requested_by.extend(other.requested_by.iter().cloned());
        self
    }

    pub fn is_set(&self) -> bool {
        self.sensitive.is_some()
            || self.label != Label::Public
            || !self.output.is_empty()
            || !self.requested_by.is_empty()
    }
}
