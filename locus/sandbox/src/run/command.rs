//! The command line that makes a sandbox.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{Job, Sandbox};
use crate::error::{At, Error};

pub const ISOLATION: &[&str] = &[
    "--unshare-all",
    "--unshare-user",
    "--disable-userns",
    "--cap-drop",
    "ALL",
    "--new-session",
    "--die-with-parent",
];

const OWN_FOLDERS: [&str; 6] = ["dev", "in", "out", "proc", "scratch", "tmp"];
const SEARCH_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Does what bubblewrap leaves to its caller, between fork and exec: it would pass on the umask and every
/// descriptor. Our two pipes move to 3 and 4, and the filter is opened as 5.
const LAUNCHER: &str = r#"
umask "$1"
for open in /proc/self/fd/*; do
    fd=${open##*/}
    if ((fd > 2)); then exec {fd}>&-; fi
done
exec "${@:3}" 3<&0 4>&1 5<"$2" </dev/null >/dev/null"#;
const DESCRIPTORS: [&str; 6] = ["--block-fd", "3", "--json-status-fd", "4", "--seccomp", "5"];

fn is_name(name: &str) -> bool {
    !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']) && name.len() <= 255
}

/// The first part of the path of an extra file.
fn top(path: &str) -> Result<&str, Error> {
    let parts = path.strip_prefix('/').filter(|rest| rest.split('/').all(is_name));
    let top = parts.and_then(|rest| rest.split('/').next());
    top.filter(|top| !OWN_FOLDERS.contains(top)).ok_or_else(|| {
        let own = OWN_FOLDERS.join(", /");
        Error::Invalid(format!("{path:?} must be a plain absolute path, outside /{own}"))
    })
}

fn real(path: &Path) -> Result<PathBuf, Error> {
    path.canonicalize().at("find", path)
}

/// It reports on standard output, and starts the program once its standard input is closed.
pub fn build(sandbox: &Sandbox, job: &Job, filter: &Path) -> Result<Command, Error> {
    let environment = &sandbox.environment;
    if job.argv.is_empty() {
        return Err(Error::Invalid("there is no command to run".into()));
    }
    let mut command = Command::new("/bin/bash");
    command.env_clear().current_dir("/").process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command.args(["--norc", "-c", LAUNCHER, "sandbox", &format!("{:o}", environment.umask)]);
    command.arg(real(filter)?).arg(&sandbox.program).args(ISOLATION).args(DESCRIPTORS);
    let id = &environment.user_id.to_string();
    command.args(["--uid", id, "--gid", id, "--hostname", &environment.hostname, "--clearenv"]);

    let mut variables = BTreeMap::from([("PATH", SEARCH_PATH)]);
    let given = job.image.env.iter().chain(&environment.variables);
    variables.extend(given.map(|(name, value)| (name.as_str(), value.as_str())));
    for (name, value) in variables {
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            return Err(Error::Invalid(format!("the variable {name:?} cannot be set")));
        }
        command.args(["--setenv", name, value]);
    }
    mount(&mut command, job)?;
    command.args(["--chdir", job.image.working_dir.as_deref().unwrap_or("/tmp"), "--"]);
    command.args(&job.argv);
    Ok(command)
}

/// The image's top level is mounted piece by piece, so that it needs no mount points of ours, and no
/// mount ever lands on a path that the image controls.
fn mount(command: &mut Command, job: &Job) -> Result<(), Error> {
    let mut hidden = job.files.keys().map(|path| top(path)).collect::<Result<Vec<_>, _>>()?;
    hidden.extend(OWN_FOLDERS);
    let root = real(&job.root)?;
    let entries = fs::read_dir(&root).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.at("read", &root)?;
    entries.retain(|entry| !hidden.iter().any(|name| entry.file_name() == *name));
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        match fs::read_link(entry.path()) {
            Ok(target) => command.arg("--symlink").arg(target),
            Err(_) => command.arg("--ro-bind").arg(entry.path()),
        };
        command.arg(Path::new("/").join(entry.file_name()));
    }
    for (path, source) in &job.files {
        command.arg("--ro-bind").arg(real(source)?).arg(path);
    }
    command.args(["--dir", "/in"]);
    for (name, source) in &job.inputs {
        if !is_name(name) {
            return Err(Error::Invalid(format!("{name:?} cannot name a folder under /in")));
        }
        command.arg("--ro-bind").arg(real(source)?).arg(format!("/in/{name}"));
    }
    if fs::read_dir(&job.out).at("read", &job.out)?.next().is_some() {
        return Err(Error::Invalid(format!("{} is not empty", job.out.display())));
    }
    command.arg("--bind").arg(real(&job.out)?).arg("/out");
    if let Some(scratch) = &job.scratch {
        command.arg("--bind").arg(real(scratch)?).arg("/scratch");
    }
    // To the kernel, a size of 0 means no limit.
    let size = &job.limits.tmp_bytes.clamp(1, 1 << 50).to_string();
    command.args(["--proc", "/proc", "--dev", "/dev"]);
    command.args(["--size", size, "--tmpfs", "/tmp", "--size", size, "--tmpfs", "/dev/shm"]);
    command.args(["--remount-ro", "/dev", "--remount-ro", "/"]);
    Ok(())
}
