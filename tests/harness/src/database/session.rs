//! One connection to a database, through the database's own client.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// Printed after the rows of each statement.
const END: &str = "end of the answer";

/// Opens sessions from another thread, while the test stops and starts the database.
pub struct Door(pub(super) Vec<String>);

impl Door {
    pub fn session(&self) -> Session {
        Session::open(&self.0)
    }
}

/// The connection closes when this is dropped.
pub struct Session {
    process: Child,
    output: BufReader<ChildStdout>,
}

impl Session {
    fn open(client: &[String]) -> Self {
        let mut command = Command::new(&client[0]);
        command.args(&client[1..]).stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap());
        Self { process, output }
    }

    /// Gives what the client prints.
    #[track_caller]
    pub fn sql(&mut self, statements: &str) -> String {
        self.try_sql(statements).unwrap()
    }

    /// The session ends with its first error.
    pub fn try_sql(&mut self, statements: &str) -> Result<String, String> {
        self.send(statements);
        self.read()
    }

    /// Does not wait. `read` gives the answer.
    pub fn send(&mut self, statements: &str) {
        let statements = statements.trim_end().trim_end_matches(';');
        let input = self.process.stdin.as_mut().unwrap();
        // If the client has ended, `read` says why.
        let _ = input.write_all(format!("{statements};\nSELECT '{END}';\n").as_bytes());
    }

    pub fn read(&mut self) -> Result<String, String> {
        let mut rows = String::new();
        loop {
            let start = rows.len();
            if self.output.read_line(&mut rows).unwrap() == 0 {
                let errors = self.process.stderr.as_mut().unwrap();
                errors.read_to_string(&mut rows).unwrap();
                return Err(rows);
            }
            if rows[start..].trim_end() == END {
                rows.truncate(start);
                return Ok(rows);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
