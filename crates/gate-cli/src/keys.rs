//! `gate keys`.

use std::collections::BTreeSet;
use std::io::Write;

use gate_core::text::{printable, quote};
use gate_runtime::keys::Master;

use crate::output::count;
use crate::store::StoreArgs;
use crate::{Checked, Failure};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tenants' data keys
    List(StoreArgs),
    /// Give tenants new data keys. Old records still open
    Rotate {
        #[command(flatten)]
        store: StoreArgs,
        /// Only this tenant's
        #[arg(long)]
        tenant: Option<String>,
    },
    /// Wrap all data keys with another master key
    Rewrap {
        #[command(flatten)]
        store: StoreArgs,
        /// A key file, which is made if it does not exist, vault://MOUNT/NAME or awskms://KEY_ID
        #[arg(long)]
        to: String,
    },
}

pub fn run(command: &Command, out: &mut impl Write) -> Checked {
    match command {
        Command::List(store) => {
            for key in store.open()?.keys.list()? {
                writeln!(out, "{:016x}  {}  {}", key.id, gate_runtime::timestamp(key.created), printable(&key.tenant))?;
            }
        }
        Command::Rotate { store, tenant } => {
            let database = store.open()?;
            let mut tenants: BTreeSet<_> = database.keys.list()?.iter().map(|key| key.tenant.clone()).collect();
            tenants.retain(|known| tenant.as_ref().is_none_or(|tenant| known == tenant));
            if let Some(tenant) = tenant.as_ref().filter(|_| tenants.is_empty()) {
                return Err(Failure::Input(format!("the store has no tenant {}", quote(tenant))));
            }
            for tenant in &tenants {
                database.keys.rotate(tenant)?;
                database.record_upkeep("rotated", &format!("the data key of {tenant}"))?;
            }
            writeln!(out, "{} rotated", count(tenants.len(), "key"))?;
        }
        Command::Rewrap { store, to } => {
            let database = store.open()?;
            let master = Master::open(Some(to), "".as_ref(), &database.kind, true)?;
            let keys = count(database.keys.rewrap(&master)?, "key");
            database.record_upkeep("rewrapped", &format!("{keys}, with {to}"))?;
            writeln!(out, "{keys} rewrapped; set the store's `key` to {} and restart each replica", printable(to))?;
        }
    }
    Ok(true)
}
