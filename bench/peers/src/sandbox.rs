//! What a sandbox costs before its program has done anything.

use std::{fs, process::Command};

use anyhow::{Result, anyhow, ensure};
use entail_sandbox::{ImageLimits, Job, Sandbox, unpack};

use crate::kit::{Bench, heading, row, seconds};

const STARTS: usize = 101;

fn median_ms(mut start: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut times = (0..STARTS).map(|_| seconds(&mut start)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[STARTS / 2] * 1e3)
}

pub fn run(bench: &Bench) -> Result<()> {
    let (sandbox, root, out) = (Sandbox::new()?, bench.path("root"), bench.path("out"));
    bench.base_image()?;
    fs::create_dir(&out)?;
    unpack(&bench.path("base.tar"), &root, ImageLimits::default())?;
    let job = Job { root, out, argv: vec!["true".into()], ..Job::default() };
    let own_ms = median_ms(|| {
        sandbox.run(&job, &false.into())?.map(drop).map_err(|failure| anyhow!(failure.cause))
    })?;
    let mut bare = Command::new("bwrap");
    bare.args(["--unshare-all", "--ro-bind"]).arg(&job.root).args(["/", "/bin/true"]);
    let bare_ms = median_ms(|| {
        ensure!(bare.status()?.success(), "bubblewrap failed");
        Ok(())
    })?;
    heading(&format!("A sandbox that runs `true`, median of {STARTS}"));
    let (measured, beside) =
        (format!("{own_ms:.1} ms"), format!("bubblewrap alone {bare_ms:.1} ms"));
    row("Start to outcome", &measured, &beside, Some(("50 ms", own_ms < 50.0)));
    Ok(())
}
