//! The bulk commands that are under way. Their clients are blocked, and the timer gives them slices
//! of the server's time in turn.

use std::collections::VecDeque;

use super::bulk::Job;
use crate::commands::state::state;
use crate::engine::time::{Clock, Ms};
use crate::host::{Context, Parked, Refusal};
use crate::node::{ClientId, timer};

/// A slice ends after one or two of the clock's steps.
const SLICE: Ms = 2;
/// An add goes on when its client has gone, and its blob counts against no client's limits. Past this
/// many such adds, a bulk command runs in one piece.
const MAX_ABANDONED: usize = 8;

/// Each with its client, if that is still there.
#[derive(Default)]
pub struct BulkJobs(VecDeque<(Job, Option<Parked>)>);

impl BulkJobs {
    fn take(&mut self, id: ClientId) -> Option<(Job, Option<Parked>)> {
        let is_its = |client: &Option<Parked>| client.as_ref().is_some_and(|own| own.id() == id);
        let position = self.0.iter().position(|(_, client)| is_its(client))?;
        self.0.remove(position)
    }
}

pub(super) fn unfinished(cause: &str) -> Refusal {
    Refusal::Message(format!(
        "TRYAGAIN {cause} before the whole blob was done: send it again"
    ))
}

pub(super) fn may_start(ctx: &Context) -> bool {
    let may_block = ctx.may_block() && !ctx.must_obey();
    let jobs = &state(ctx).bulk_jobs.0;
    may_block && jobs.iter().filter(|(_, client)| client.is_none()).count() < MAX_ABANDONED
}

/// Runs the first slice in the command, and blocks the client if more are needed. Counting the items
/// of a very large blob has taken the place of that slice.
pub(super) fn start(ctx: &Context, mut job: Job) -> Result<(), Refusal> {
    if !job.was_counted() && run(ctx, &mut job)? {
        job.tally.reply(ctx);
    } else {
        let client = ctx.park();
        state(ctx).bulk_jobs.0.push_back((job, Some(client)));
        resume_bulk(ctx);
    }
    Ok(())
}

/// True if the job is done.
fn run(ctx: &Context, job: &mut Job) -> Result<bool, Refusal> {
    let until = ctx.mono() + SLICE;
    while ctx.mono() < until {
        if job.step(ctx)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Asks for the timer, if a job needs it.
pub fn resume_bulk(ctx: &Context) {
    let all_write = {
        let jobs = &state(ctx).bulk_jobs.0;
        (!jobs.is_empty()).then(|| jobs.iter().all(|(job, _)| job.writes()))
    };
    if let Some(writes) = all_write {
        timer::request(ctx, writes);
    }
}

/// The timer has fired.
pub fn run_bulk_slice(ctx: &Context) {
    let next = {
        let jobs = &mut state(ctx).bulk_jobs.0;
        let may_run = |job: &Job| !job.writes() || !ctx.writes_paused();
        let position = jobs.iter().position(|(job, _)| may_run(job));
        position.and_then(|position| jobs.remove(position))
    };
    if let Some((mut job, client)) = next {
        ctx.select_db(job.db);
        let result = match job.writes() && !ctx.is_primary() {
            true => Err(unfinished("this server became a replica")),
            false => (job.check_filter(ctx)).and_then(|()| run(ctx, &mut job)),
        };
        match (result, client) {
            (Ok(false), client) => state(ctx).bulk_jobs.0.push_back((job, client)),
            (Ok(true), Some(client)) => client.wake(move |ctx| job.tally.reply(ctx)),
            (Err(refusal), Some(client)) => client.wake(move |ctx| ctx.reply_refusal(&refusal)),
            (_, None) => {}
        }
    }
    resume_bulk(ctx);
}

/// `CLIENT UNBLOCK`. False if the client was not waiting for a job.
pub fn interrupt_bulk(ctx: &Context, client: ClientId) -> bool {
    let job = state(ctx).bulk_jobs.take(client);
    job.inspect(|_| ctx.reply_refusal(&unfinished("the client was unblocked")))
        .is_some()
}

/// The client has gone, or has been sent an error.
pub fn abandon_bulk(ctx: &Context, client: ClientId) {
    let taken = state(ctx).bulk_jobs.take(client);
    if let Some((job, _)) = taken.filter(|(job, _)| job.writes()) {
        state(ctx).bulk_jobs.0.push_back((job, None));
    }
}
