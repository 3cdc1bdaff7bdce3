//! How a command names its store.

use std::path::PathBuf;

use gate_core::policy::StoreSettings;
use gate_runtime::store::Database;
use gate_runtime::{compile, read_policy};

use crate::Failure;

#[derive(clap::Args)]
pub struct StoreArgs {
    /// A store's folder or postgres:// URL
    #[arg(long, env = "GATE_STORE", hide_env_values = true, required_unless_present = "policy")]
    store: Option<String>,
    /// Take the store and its key from this policy
    #[arg(long)]
    policy: Option<PathBuf>,
    /// A key file, vault://MOUNT/NAME or awskms://KEY_ID [default: $GATE_KEY, or the store's own key file]
    #[arg(long, conflicts_with = "policy")]
    key: Option<String>,
}

impl StoreArgs {
    pub fn open(&self) -> Result<Database, Failure> {
        Ok(Database::open(&self.settings()?, false)?)
    }

    /// Only a policy's store is created: a mistyped --store must not make one.
    pub fn open_or_create(&self) -> Result<Database, Failure> {
        Ok(Database::open(&self.settings()?, self.policy.is_some())?)
    }

    fn settings(&self) -> Result<StoreSettings, Failure> {
        Ok(match &self.policy {
            Some(path) => {
                compile(&read_policy(path)?)?.store.ok_or_else(|| Failure::Input("the policy has no `store`".into()))?
            }
            None => StoreSettings {
                key: self.key.clone(),
                ..StoreSettings::at(self.store.as_deref().unwrap_or_default(), "".as_ref())
            },
        })
    }
}

/// Who is at the terminal, for the audit log.
pub fn user_name() -> String {
    ["USER", "LOGNAME", "USERNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok())
        .unwrap_or_else(|| "terminal".into())
}
