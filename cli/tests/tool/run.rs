//! Running the tool, and the few things that every test does to a server.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use cacheguard_harness::{Client, Server, wait_until};

pub struct Tool(Command);

/// The tool with the words of `line`, pointed at a server.
pub fn tool(server: &Server, line: &str) -> Tool {
    tool_at(&server.url(), line)
}

pub fn tool_at(url: &str, line: &str) -> Tool {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cacheguard"));
    command
        .args(line.split_whitespace())
        .env("CACHEGUARD_URL", url)
        .env_remove("CACHEGUARD_PASSWORD")
        .env_remove("CACHEGUARD_SENTINEL_PASSWORD")
        .env_remove("CACHEGUARD_DATABASE")
        .env_remove("CACHEGUARD_CA")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Tool(command)
}

impl Tool {
    pub fn arg(mut self, argument: impl AsRef<std::ffi::OsStr>) -> Self {
        self.0.arg(argument);
        self
    }

    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Self {
        self.0.args(words);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.0.env(name, value);
        self
    }

    pub fn spawn(mut self) -> Running {
        // The default is too short for a loaded machine.
        Running(Some(
            self.0.env("CACHEGUARD_TIMEOUT", "60s").spawn().unwrap(),
        ))
    }

    pub fn run(self) -> Outcome {
        self.spawn().finish()
    }

    pub fn input(self, input: impl AsRef<[u8]>) -> Outcome {
        let mut running = self.spawn();
        running.write(input);
        running.finish()
    }
}

/// Killed when it is dropped.
pub struct Running(Option<Child>);

impl Running {
    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn write(&mut self, input: impl AsRef<[u8]>) {
        // The tool may refuse before it reads anything.
        let _ = self
            .child()
            .stdin
            .as_mut()
            .unwrap()
            .write_all(input.as_ref());
    }

    /// Sends a signal, such as `INT`, and waits until the tool has ended.
    pub fn stop_with(mut self, signal: &str) -> Outcome {
        let kill = format!("kill -{signal} {}", self.child().id());
        let sent = Command::new("sh").args(["-c", &kill]).status();
        assert!(sent.unwrap().success());
        wait_until("it stops", || self.child().try_wait().unwrap().is_some());
        self.finish()
    }

    /// Ends the input and waits.
    pub fn finish(mut self) -> Outcome {
        let output = self.0.take().unwrap().wait_with_output().unwrap();
        Outcome {
            code: output.status.code(),
            out: String::from_utf8(output.stdout).unwrap(),
            err: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let all = format!("{}{}", self.out, self.err);
        assert!(all.contains(words), "no {words:?} in:\n{all}");
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Self {
        assert!(
            !self.out.contains(words) && !self.err.contains(words),
            "{self:?}"
        );
        self
    }

    #[track_caller]
    pub fn json(self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

pub fn address(server: &Server) -> String {
    server.address().to_string()
}

pub fn lines(ids: impl IntoIterator<Item = u32>) -> String {
    ids.into_iter().map(|id| format!("{id}\n")).collect()
}

pub fn status(client: &mut Client, key: &str) -> String {
    client.call(format!("CG.GET {key}")).items()[0].text()
}

/// Takes the lease of a cold key, and gives its token.
#[track_caller]
pub fn lease(client: &mut Client, key: &str) -> String {
    let reply = client.call(format!("CG.GET {key} LEASE 600000"));
    assert_eq!(reply.items()[0], "load");
    reply.items()[2].text()
}

/// One policy in the JSON of `top`, or in a node of `metrics`.
pub fn row<'a>(frame: &'a serde_json::Value, prefix: &str) -> &'a serde_json::Value {
    let mut rows = frame["policies"].as_array().unwrap().iter();
    rows.find(|row| row["prefix"] == prefix).unwrap()
}
