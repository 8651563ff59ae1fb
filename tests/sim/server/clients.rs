//! How the simulated server answers, parks and wakes its clients.

use cacheguard::engine::inbox::Mail;
use cacheguard::engine::plain::{PlainCaller, Waiting};
use cacheguard::engine::time::Ms;
use cacheguard::engine::{Answer, Woken};
use cacheguard::node::tags::Unconfirmed;
use cacheguard::node::{self, ClientId, Clients, PlainReply, Response};

use super::call::Call;
use super::keyspace::version;
use super::{Event, Fault, Got, Outcome, Tags, Version};

fn version_in(value: node::Content<[u8]>) -> Version {
    let (node::Content::Bytes(bytes) | node::Content::Shared(bytes)) = value;
    version(bytes)
}

fn value_of(response: Response<[u8]>) -> (Option<Version>, Option<Ms>, Tags) {
    let tags = response.meta.map(|meta| Tags::parse(meta.tags));
    (
        response.value.map(version_in),
        response.meta.map(|meta| meta.fresh),
        tags.unwrap_or_default(),
    )
}

fn got(reply: PlainReply<[u8]>) -> Got {
    match reply {
        PlainReply::Value(value) => Got::Value(version_in(value)),
        PlainReply::Nil => Got::Nil,
        PlainReply::Shed(_) => Got::Overloaded,
    }
}

impl Clients for Call<'_> {
    type Client = ClientId;

    fn reply(&self, response: Response<[u8]>) {
        let earlier = self.outcome.replace(Some(Outcome::Answer(response.answer)));
        assert_eq!(earlier, None, "a read is answered once");
        self.value.set(value_of(response));
    }

    fn reply_value(&self, value: node::Content<[u8]>) {
        self.reply(Response {
            answer: Answer::Hit,
            value: Some(value),
            meta: None,
        });
    }

    fn reply_plain(&self, reply: PlainReply<[u8]>) {
        let earlier = self.got.replace(Some(got(reply)));
        assert_eq!(earlier, None, "a read is answered once");
    }

    fn reply_mail(&self, mail: &Mail) {
        self.server.borrow_mut().post(None, mail);
    }

    fn reply_invalidated(&self, result: Result<(), Unconfirmed>) {
        assert_eq!(result, Ok(()), "only a call that has waited can fail");
    }

    fn may_block(&self) -> bool {
        true
    }

    fn park(&self) -> (ClientId, ClientId) {
        let mut server = self.server.borrow_mut();
        server.last_id += 1;
        let client = server.last_id as ClientId;
        self.outcome.set(Some(Outcome::Parked(client)));
        (client, client)
    }

    fn wake(&self, waiter: ClientId, woken: Woken, meta: bool) {
        let mut server = self.server.borrow_mut();
        let (version, fresh, tags) = value_of(Response::of_waiter(server.now.mono, &woken, meta));
        if server.fault != Some(Fault::LosesWakeUps) {
            server.events.push(Event::Woken {
                waiter,
                answer: woken.answer,
                version,
                fresh,
                tags,
            });
        }
    }

    fn wake_plain(&self, waiter: ClientId, woken: Woken) {
        self.server.borrow_mut().events.push(Event::PlainWoken {
            waiter,
            got: got(PlainReply::of_waiter(&woken)),
            leased: matches!(woken.answer, Answer::Load(_) | Answer::Refresh(_)),
        });
    }

    fn wake_poll(&self, client: ClientId, mail: Mail) {
        self.server.borrow_mut().post(Some(client), &mail);
    }

    fn wake_invalidated(&self, client: ClientId, result: Result<(), Unconfirmed>) {
        let confirmed = result.is_ok();
        (self.server.borrow_mut().events).push(Event::Invalidated { client, confirmed });
    }

    fn plain_caller(&self) -> PlainCaller {
        self.caller.get()
    }

    fn senders(&self, mut waiting: Vec<Waiting>) -> Vec<Waiting> {
        let server = self.server.borrow();
        let tells = server.fault != Some(Fault::HidesSenders);
        waiting.retain(|waiting| tells && server.senders.contains(&waiting.connection));
        waiting
    }
}
