//! `CG.RECONFIRM` and `CG.TRUST`, and the work that follows from unconfirmed values.

use super::Host;
use crate::engine::DoubtNews;

/// `CG.RECONFIRM`.
pub fn reconfirm(host: &impl Host, prefix: &[u8]) {
    host.engine().reconfirm(host.mono(), prefix);
    replicate_now(host);
}

/// `CG.TRUST`.
pub fn trust(host: &impl Host) {
    host.engine().trust();
    replicate_now(host);
}

/// `CG.MARKUNCONFIRMED`: how a doubt reaches replicas and the AOF.
pub fn mark(host: &impl Host, news: &DoubtNews) {
    host.engine().hear_doubt_news(news);
    host.replicate_doubt(news);
}

/// The news must come before any later write, which a replica would otherwise doubt.
fn replicate_now(host: &impl Host) {
    let news = host.engine().take_doubt_news();
    replicate(host, &news);
}

pub(super) fn replicate(host: &impl Host, news: &[DoubtNews]) {
    news.iter().for_each(|news| host.replicate_doubt(news));
}

pub(super) fn find(host: &impl Host, restart: bool) {
    if host.scan_values(restart, &mut |key| host.engine().found_key(key)) {
        host.engine().found_all_keys();
    }
}
