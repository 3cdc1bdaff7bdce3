//! A turn that one holder has at a time, across processes. It lapses soon after its holder dies.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use gate_core::StateError;
use parking_lot::Mutex;

use crate::keys::random;
use crate::store::Database;
use crate::store::backend::Result;
use crate::system;

const LASTS: Duration = Duration::from_secs(10);
const RENEWED_EVERY: Duration = Duration::from_secs(2);

pub struct Lease {
    claim: Arc<Claim>,
    /// Dropping it ends the thread that renews.
    _renewal: mpsc::Sender<()>,
}

struct Claim {
    database: Arc<Database>,
    row: String,
    holder: u64,
    is_idle: AtomicBool,
    /// Held while the row is written, so that no renewal follows the release.
    is_released: Mutex<bool>,
}

impl Lease {
    /// `None` while someone else has it.
    pub fn take(database: &Arc<Database>, name: &[&str]) -> Result<Option<Self>> {
        let (row, holder) = (format!("lease/{}", database.keys.hide(name)), u64::from_le_bytes(random()?));
        let claim = Arc::new(Claim {
            database: database.clone(),
            row,
            holder,
            is_idle: false.into(),
            is_released: false.into(),
        });
        if !claim.write(true)? {
            return Ok(None);
        }
        let ((sender, ended), renewed) = (mpsc::channel(), claim.clone());
        let lease = Self { claim, _renewal: sender };
        let renew = move || {
            while ended.recv_timeout(RENEWED_EVERY) == Err(RecvTimeoutError::Timeout) {
                let _ = (!renewed.is_idle.load(SeqCst)).then(|| renewed.write(true));
            }
        };
        thread::Builder::new().name("gate-lease".into()).spawn(renew).map_err(|error| StateError(error.to_string()))?;
        Ok(Some(lease))
    }

    /// An idle lease is not renewed, since its holder may never come back.
    pub fn set_idle(&self, is_idle: bool) {
        self.claim.is_idle.store(is_idle, SeqCst);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let _ = self.claim.write(false);
    }
}

impl Claim {
    fn write(&self, keep: bool) -> Result<bool> {
        let (mut is_released, now) = (self.is_released.lock(), system::now());
        if std::mem::replace(&mut *is_released, !keep) {
            *is_released = true;
            return Ok(false);
        }
        let ((holder, until), version) = self.database.get::<(u64, i64)>(&self.row)?.unwrap_or_default();
        if holder != self.holder && until > now {
            return Ok(false);
        }
        let mut batch = self.database.batch();
        batch.expect(&self.row, version);
        if keep {
            batch.put(None, self.row.clone(), &(self.holder, now + system::micros(LASTS)))?;
        } else {
            batch.write(self.row.clone(), None);
        }
        batch.commit()
    }
}
