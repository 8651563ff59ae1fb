//! Alerts, from traffic to subscriber. The rules themselves are tested on a virtual clock.

use cacheguard_harness::{Client, Reply, Server, wait_until};
use tinyjson::JsonValue;

use super::reads;
use crate::support::server_time;

const SUBSCRIBE: &str = "SUBSCRIBE cacheguard:alerts";
/// Rejects for each 100 hits.
const USUAL: usize = 2;
const ATTACK: usize = 20 * USUAL;

/// Readers of one policy, whose baseline has been learned.
struct Shop {
    client: Client,
    prefix: Vec<u8>,
}

impl Shop {
    fn open(server: &Server, prefix: &[u8]) -> Self {
        let mut client = server.client();
        client.ok("CONFIG SET cacheguard.alert-window 1");
        let policy = [b"CG.POLICY", &b"SET"[..], prefix, b"IDRULE", b"int"];
        assert_eq!(client.call_args(&policy), "OK");
        let key = [prefix, b"1"].concat();
        assert_eq!(client.call_args(&[b"SET", &key[..], b"v"]), "OK");
        let prefix = prefix.to_vec();
        let mut shop = Self { client, prefix };
        wait_until("there is a baseline", || {
            shop.serve(USUAL).field("baseline_null_ratio") != Reply::Nil
        });
        shop
    }

    /// Serves 100 hits and some rejects, and gives the policy's statistics.
    fn serve(&mut self, rejects: usize) -> Reply {
        let [real, junk] = [b"1", b"x"].map(|id| [&self.prefix[..], id].concat());
        let batch = reads(&[(&real, 100), (&junk, rejects)]);
        self.client.call_args(&batch);
        self.client.call_args(&[b"CG.STATS", &self.prefix[..]])
    }

    fn serve_until(&mut self, rejects: usize, level: &str) {
        wait_until(&format!("the level is {level}"), || {
            self.serve(rejects).field("level") == level
        });
    }
}

/// The first alert of a level, as text and parsed. One that starts late in a window may pass
/// through another level on its way.
fn alert(subscriber: &mut Client, level: &str) -> (String, JsonValue) {
    loop {
        let line = subscriber.read().items()[2].text();
        let json: JsonValue = line.parse().unwrap();
        if json["level"] == level.to_owned().into() {
            return (line, json);
        }
    }
}

#[test]
fn an_attack_and_its_end_are_published_and_logged_whatever_the_prefix_holds() {
    let server = Server::start();
    let mut subscriber = server.client();
    subscriber.call(SUBSCRIBE);
    let text = "商品\"%s%n\r\n\0:";
    let mut shop = Shop::open(&server, &[text.as_bytes(), b"\xff"].concat());

    shop.serve_until(ATTACK, "investigate");
    assert_eq!(shop.client.info("cacheguard_level").unwrap(), "investigate");
    assert_eq!(shop.client.call("CG.STATS *").field("level"), "normal");
    let (line, json) = alert(&mut subscriber, "investigate");
    assert_eq!(json["prefix"], format!("{text}\u{fffd}").into());
    assert_eq!(json["campaign"], false.into());
    let multiple: &f64 = json["null_multiple"].get().unwrap();
    assert!((5.0..=20.0).contains(multiple), "{line}");
    assert!(line.is_ascii() && server.log().contains(&line), "{line}");

    shop.serve_until(USUAL, "normal");
    let (line, _) = alert(&mut subscriber, "normal");
    assert!(server.log().contains(&line), "{line}");
}

#[test]
fn in_a_campaign_the_same_attack_is_only_worth_watching() {
    let server = Server::start();
    let mut subscriber = server.resp3_client();
    subscriber.call(SUBSCRIBE);
    let mut shop = Shop::open(&server, b"p:");
    let now = server_time(&mut shop.client) / 1000;
    let campaign = format!("CG.POLICY SET p: CAMPAIGN {now}..{}", now + 3600);
    shop.client.ok(campaign);

    shop.serve_until(ATTACK, "watch");
    assert_eq!(alert(&mut subscriber, "watch").1["campaign"], true.into());
    shop.client.call("CG.POLICY DEL p: CAMPAIGN");
    shop.serve_until(ATTACK, "investigate");

    shop.client.call("CG.POLICY DEL p:");
    assert_eq!(shop.client.call("CG.STATS").field("level"), "normal");
}
