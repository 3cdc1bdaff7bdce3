//! What a command line does, as far as its programs' names tell.

use super::word::Word;
use crate::stages::flow::Effect;
use crate::text::listed;

/// Where one of these writes, by an option or a redirection, that is seen separately.
const READERS: &str = "cat head tail wc ls tree find fd grep egrep fgrep rg ag sed awk sort uniq cut tr diff cmp comm jq yq \
    echo printf pwd cd test [ true false which type stat file du df date basename dirname realpath nl xxd od xargs env";
const GIT_READERS: &str = "status diff log show blame grep ls-files rev-parse describe shortlog";
const SENDERS: &str = "curl wget http https ssh scp sftp rsync ftp telnet nc ncat netcat socat dig nslookup host ping \
    mail sendmail gh glab aws gcloud az kubectl twine";
const GIT_SENDERS: &str = "push clone ls-remote send-email remote";

pub fn of(name: &str, args: &[Word]) -> Effect {
    let first = args.first().map_or("", |word| &word.text);
    let has_url = || args.iter().any(|arg| arg.text.contains("://"));
    match name {
        "git" if listed(GIT_READERS, first) => Effect::Read,
        "git" if listed(GIT_SENDERS, first) || (listed("fetch pull submodule", first) && has_url()) => Effect::Send,
        _ if listed(READERS, name) => Effect::Read,
        _ if listed(SENDERS, name) || listed("publish push deploy upload", first) => Effect::Send,
        _ => Effect::Write,
    }
}
