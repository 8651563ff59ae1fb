//! The example dashboard's queries, on a real Prometheus that has scraped a drill.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::SystemTime;

use cacheguard_harness::{free_port, server_program, wait_until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Drill, TOOL, kill};

const DASHBOARD: &str = include_str!("../../../examples/grafana/dashboard.json");
/// These disasters give these panels more than a line at zero.
const DISASTERS: &str = "penetration,cold-start,slow-database,price-change,avalanche";
const BUSY_PANELS: [&str; 9] = [
    "Reads a second",
    "Served from the cache",
    "Queries a second",
    "Reads by answer",
    "Hit rate by prefix",
    "Queries by prefix",
    "How loads end",
    "Load time",
    "Places",
];

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// The drill gives a server its port and password on standard input, and its directory third.
fn server_that_saves_its_configuration(dir: &Path) -> PathBuf {
    let (path, server) = (dir.join("server"), server_program());
    let script =
        format!("#!/bin/sh\ncat >\"$3/redis.conf\"\nexec {server:?} \"$@\" <\"$3/redis.conf\"\n");
    fs::write(&path, script).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    path
}

/// Serves the metrics of the drill's guarded server, whose files are in `dir`. Gives the address.
fn export(dir: &Path) -> (Running, String) {
    let config = fs::read_to_string(dir.join("guarded/redis.conf")).unwrap();
    let setting = |name| {
        config
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
    };
    let url = format!(
        "redis://:{}@127.0.0.1:{}",
        setting("requirepass "),
        setting("port ")
    );
    let mut command = Command::new(TOOL);
    command.args(["metrics", "--listen", "0", "--url", &url]);
    let mut exporter = Running(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut banner = String::new();
    BufReader::new(exporter.0.stdout.take().unwrap())
        .read_line(&mut banner)
        .unwrap();
    let address = banner.split('/').nth(2).unwrap().to_owned();
    (exporter, address)
}

struct Prometheus {
    _process: Running,
    url: String,
    started_at: u64,
    _dir: TempDir,
}

impl Prometheus {
    fn scraping(target: &str) -> Self {
        let (dir, address) = (
            TempDir::new().unwrap(),
            format!("127.0.0.1:{}", free_port()),
        );
        // YAML includes JSON.
        let config = json!({"scrape_configs": [{
            "job_name": "cacheguard",
            "scrape_interval": "500ms",
            "static_configs": [{"targets": [target]}],
        }]});
        fs::write(dir.path().join("prometheus.yml"), config.to_string()).unwrap();
        let process = Command::new("prometheus")
            .args([
                "--config.file=prometheus.yml",
                "--storage.tsdb.path=data",
                "--log.level=error",
            ])
            .arg(format!("--web.listen-address={address}"))
            .current_dir(dir.path())
            .spawn();
        Self {
            _process: Running(process.expect("prometheus is needed; scripts/test installs it")),
            url: format!("http://{address}"),
            started_at: unix_seconds(),
            _dir: dir,
        }
    }

    /// Every point since the start, with the dashboard's variables at their defaults.
    fn points(&self, query: &str) -> Result<Vec<f64>, String> {
        let query = query
            .replace("$__rate_interval", "10s")
            .replace("$node", ".*")
            .replace("$prefix", ".*");
        let output = Command::new("promtool")
            .args(["query", "range", "--format=json", "--step=500ms"])
            .arg(format!("--start={}", self.started_at))
            .args([&self.url, &query])
            .output()
            .unwrap();
        let all: Vec<Value> = serde_json::from_slice(&output.stdout)
            .map_err(|_| format!("{query}: {}", String::from_utf8_lossy(&output.stderr)))?;
        let points = all
            .iter()
            .flat_map(|series| series["values"].as_array().unwrap());
        let numbers = points.map(|point| point[1].as_str().unwrap().parse::<f64>().unwrap());
        Ok(numbers.filter(|number| number.is_finite()).collect())
    }
}

#[test]
fn no_panel_of_the_dashboard_is_empty_after_a_drill() {
    let (mut drill, scripts) = (Drill::new(&["--only", DISASTERS]), TempDir::new().unwrap());
    drill.command.env(
        "CACHEGUARD_SERVER",
        server_that_saves_its_configuration(scripts.path()),
    );
    let (temp, mut watchers) = (drill.temp.path().to_owned(), None);
    let finished = drill.run_and(|drill, _| {
        // Prometheus takes some seconds to start scraping, and the drill waits for that.
        assert!(kill(&format!("-STOP {drill}")));
        let dir = fs::read_dir(&temp).unwrap().next().unwrap();
        let (exporter, address) = export(&dir.unwrap().path());
        let prometheus = Prometheus::scraping(&address);
        wait_until("Prometheus has scraped", || {
            prometheus
                .points("cacheguard_up")
                .is_ok_and(|points| !points.is_empty())
        });
        assert!(kill(&format!("-CONT {drill}")));
        watchers = Some((exporter, prometheus));
    });
    // Other tests judge the drill's promises.
    assert!(matches!(finished.code, Some(0 | 3)), "{}", finished.stderr);
    let (_exporter, prometheus) = watchers.unwrap();

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let mut busy = Vec::new();
    for panel in panels.iter().filter(|panel| panel["type"] != "row") {
        let title = panel["title"].as_str().unwrap();
        for target in panel["targets"].as_array().unwrap() {
            let query = target["expr"].as_str().unwrap();
            let points = prometheus.points(query).unwrap();
            assert!(!points.is_empty(), "{title} has no data for {query}");
            busy.extend(points.iter().any(|point| *point > 0.0).then_some(title));
        }
    }
    for title in BUSY_PANELS {
        assert!(busy.contains(&title), "{title} stays at zero");
    }
}
