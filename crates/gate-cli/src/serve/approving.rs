//! What an approver may do, from the API or the console.

use axum::http::StatusCode;
use gate_runtime::approvals::{Answer, Answered, Request};
use gate_runtime::tokens::Identity;
use serde_json::json;
use tokio::task::block_in_place;

use super::{Refusal, Server, log};

const MAX_NOTE_BYTES: usize = 4 << 10;

impl Server {
    pub fn pending(&self, approver: &Identity) -> Result<Vec<Request>, Refusal> {
        let tenants = approver
            .tenants
            .as_ref()
            .map_or(vec![None], |tenants| tenants.iter().map(|it| Some(it.as_str())).collect());
        let pending = |tenant| block_in_place(|| self.engine().queue.pending(tenant));
        let mut requests = tenants.into_iter().map(pending).collect::<Result<Vec<_>, _>>()?.concat();
        requests.sort_by_key(|request| request.expires);
        Ok(requests)
    }

    pub fn request(&self, approver: &Identity, id: &str) -> Result<Request, Refusal> {
        let request = block_in_place(|| self.engine().queue.get(id))?;
        request.filter(|request| approver.sees(&request.run.tenant)).ok_or_else(|| Refusal::missing("request"))
    }

    pub fn answer(
        &self,
        approver: &Identity,
        id: &str,
        answer: Answer,
        note: Option<&str>,
    ) -> Result<Request, Refusal> {
        let (id, note) = (self.request(approver, id)?.id, note.map(str::trim).filter(|note| !note.is_empty()));
        if note.is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "the note is over 4 KiB"));
        }
        match block_in_place(|| self.engine().queue.answer(&id, answer, &approver.name, note))? {
            Answered::Now(request) => {
                log("info", "answered", json!({"request_id": id, "approver": approver.name, "status": request.status}));
                Ok(request)
            }
            Answered::Already(request) => Err(Refusal::new(StatusCode::CONFLICT, request.why_closed())),
        }
    }
}
