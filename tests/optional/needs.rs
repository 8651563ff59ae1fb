//! What a test may need, and whether the server under test has it.

use std::sync::LazyLock;

use cacheguard_harness::{Client, Reply, Server};
use libtest_mimic::Trial;

pub struct Need {
    name: &'static str,
    met: LazyLock<bool>,
}

pub static ACL_CATEGORIES: Need = Need {
    name: "ACL categories for modules",
    met: LazyLock::new(|| ask(|client| version(client, "redis_version") >= Some((7, 2)))),
};

pub static ATOMIC_MIGRATION: Need = Need {
    name: "atomic slot migration",
    met: LazyLock::new(|| {
        ask(|client| match version(client, "valkey_version") {
            Some(valkey) => valkey >= (9, 0),
            None => version(client, "redis_version") >= Some((8, 4)),
        })
    }),
};

pub static DELEX: Need = Need {
    name: "DELEX",
    met: LazyLock::new(|| ask(|client| client.call("DELEX missing") == 0)),
};

pub static DELIFEQ: Need = Need {
    name: "DELIFEQ",
    met: LazyLock::new(|| ask(|client| client.call("DELIFEQ missing value") == 0)),
};

/// It depends on the allocator that the server was built with.
pub static DEFRAGMENTATION: Need = Need {
    name: "active defragmentation",
    met: LazyLock::new(|| {
        let reply = ask(|client| client.call("CONFIG SET activedefrag yes"));
        let refused = matches!(&reply, Reply::Error(error) if error.contains("Jemalloc"));
        assert!(refused || reply == "OK", "{reply}");
        !refused
    }),
};

fn ask<T>(question: impl FnOnce(&mut Client) -> T) -> T {
    let server = Server::builder().without_module().start();
    question(&mut server.client())
}

/// The major and minor number in a field of `INFO`.
fn version(client: &mut Client, field: &str) -> Option<(u32, u32)> {
    let text = client.info(field)?;
    let mut numbers = text.split('.').map(|number| number.parse().unwrap());
    numbers.next().zip(numbers.next())
}

impl Need {
    pub fn trial(&self, path: &str, test: fn()) -> Trial {
        let name = path.trim_start_matches("optional::");
        let run = move || {
            test();
            Ok(())
        };
        Trial::test(name, run)
            .with_kind(format!("needs {}", self.name))
            .with_ignored_flag(!*self.met)
    }
}

/// Makes tests of functions. One that is left out of every list is dead code, which fails the lint.
macro_rules! needing {
    ($need:expr, $($test:ident),+ $(,)?) => {
        vec![$($need.trial(concat!(module_path!(), "::", stringify!($test)), $test)),+]
    };
}
pub(crate) use needing;
