//! Stories written as commands and their replies, and told in each way that a client can call.

use std::collections::HashMap;

use cacheguard_harness::{Builder, Client, Reply, Server};

#[derive(Clone, Copy, Debug)]
enum Way {
    Resp2,
    Resp3,
    Multi,
    Lua,
}

pub struct Conversation {
    client: Client,
    way: Way,
    names: HashMap<String, String>,
}

/// A server with these policies, on which no lease or backoff ends unless they say so.
pub fn with_policies(policies: &str) -> Builder {
    let defaults = "* LEASE 10m DRAIN 10m BACKOFF 10m AHEAD 0 JITTER 0";
    let policies = [defaults, policies].join("; ");
    Server::builder().config(format!(
        "cacheguard.policies {:?}",
        policies.trim_end_matches("; ")
    ))
}

/// Tells a story in RESP2, in RESP3, in `MULTI` and in Lua, each time to a new server.
pub fn in_every_way(policies: &str, story: impl Fn(&Server, &mut Conversation)) {
    for way in [Way::Resp2, Way::Resp3, Way::Multi, Way::Lua] {
        let server = with_policies(policies).start();
        let client = match way {
            Way::Resp3 => server.resp3_client(),
            _ => server.client(),
        };
        story(
            &server,
            &mut Conversation {
                way,
                ..Conversation::over(client)
            },
        );
    }
}

/// [`in_every_way`] for a story that is one [`Conversation::check`].
pub fn check_in_every_way(policies: &str, lines: &str) {
    in_every_way(policies, |_, talk| talk.check(lines));
}

impl Conversation {
    pub fn over(client: Client) -> Self {
        Self {
            client,
            way: Way::Resp2,
            names: HashMap::new(),
        }
    }

    /// Runs each line: a command, ` -> `, and its reply in compact form.
    ///
    /// | in a command | means |
    /// | --- | --- |
    /// | `$name` | what a reply gave that name |
    /// | `""` | an empty argument |
    /// | `.field` at its end | only that field of the reply is compared |
    ///
    /// | in a reply | matches |
    /// | --- | --- |
    /// | `$name` | any word, which gets that name |
    /// | `_` | any word |
    /// | `1..9` | a number in that range, ends included |
    /// | `error: text` | an error that contains the text |
    #[track_caller]
    pub fn check(&mut self, lines: &str) {
        for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (command, expected) = line.split_once(" -> ").expect("an arrow");
            let reply = match command.rsplit_once(" .") {
                Some((command, field)) => self.call(command).field(field),
                None => self.call(command),
            };
            let matched = self.matches(&reply, expected);
            assert!(matched, "{:?}: {line}\ngot {reply}", self.way);
        }
    }

    /// Only the module's commands are sent in the conversation's way: a script may not run `CONFIG`.
    #[track_caller]
    pub fn call(&mut self, command: &str) -> Reply {
        let args = command.split_whitespace().map(|word| match word {
            "\"\"" => "",
            _ if word.starts_with('$') => &self.names[word],
            _ => word,
        });
        let args: Vec<&str> = args.collect();
        match self.way {
            Way::Multi if command.starts_with("CG.") => {
                let replies = self
                    .client
                    .pipeline_args(&[vec!["MULTI"], args, vec!["EXEC"]]);
                match &replies[2] {
                    Reply::Array(results) => results[0].clone(),
                    _ => replies[1].clone(),
                }
            }
            Way::Lua if command.starts_with("CG.") => {
                let script = ["EVAL", "return redis.pcall(unpack(ARGV))", "0"];
                self.client.call_args(&[&script[..], &args].concat())
            }
            _ => self.client.call_args(&args),
        }
    }

    /// What a reply gave this name.
    pub fn named(&self, name: &str) -> &str {
        &self.names[name]
    }

    /// Asserts the reply that a parked reader gets.
    #[track_caller]
    pub fn hears(&mut self, reader: &mut Client, expected: &str) {
        let reply = reader.read();
        let matched = self.matches(&reply, expected);
        assert!(matched, "{:?}: expected {expected}, got {reply}", self.way);
    }

    fn matches(&mut self, reply: &Reply, expected: &str) -> bool {
        if let Some(cause) = expected.strip_prefix("error: ") {
            return matches!(reply, Reply::Error(error) if error.contains(cause));
        }
        let (found, expected) = (words(&reply.to_string()), words(expected));
        found.len() == expected.len()
            && found.into_iter().zip(expected).all(|(found, expected)| {
                if let Some((least, most)) = expected.split_once("..") {
                    let range = least.parse().unwrap()..=most.parse().unwrap();
                    found
                        .parse::<i64>()
                        .is_ok_and(|number| range.contains(&number))
                } else if expected.starts_with('$') {
                    self.names.insert(expected, found);
                    true
                } else {
                    expected == "_" || found == expected
                }
            })
    }
}

/// Each bracket is a word of its own.
fn words(compact: &str) -> Vec<String> {
    let spaced = compact
        .replace('[', "[ ")
        .replace(']', " ]")
        .replace(", ", " ");
    spaced.split_whitespace().map(String::from).collect()
}
