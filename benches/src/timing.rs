//! The server's CPU time, and summaries of repeated runs.

use cacheguard_harness::{Client, Reply};

/// The seconds that a server has run, in the kernel too, from its reply to `INFO cpu`.
pub fn cpu_seconds(info: &Reply) -> f64 {
    let text = info.text();
    let seconds = |name: &str| -> f64 {
        let field = text.lines().find_map(|line| line.strip_prefix(name));
        field
            .and_then(|field| field.parse().ok())
            .expect("CPU time in INFO")
    };
    seconds("used_cpu_sys:") + seconds("used_cpu_user:")
}

/// Runs `work`, which gives the number of things that share the server's CPU time.
pub fn cpu_ns_each(client: &mut Client, work: impl FnOnce(&mut Client) -> usize) -> f64 {
    let before = cpu_seconds(&client.call("INFO cpu"));
    let count = work(client);
    (cpu_seconds(&client.call("INFO cpu")) - before) * 1e9 / count as f64
}

/// By nearest rank.
pub fn percentile(percent: usize, figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() * percent).div_ceil(100) - 1]
}

/// The median of each of the figures that `run` gives. It is told which run this is.
pub fn medians<const N: usize>(runs: usize, run: impl FnMut(usize) -> [f64; N]) -> [f64; N] {
    let runs: Vec<[f64; N]> = (0..runs).map(run).collect();
    std::array::from_fn(|figure| percentile(50, runs.iter().map(|run| run[figure])))
}
