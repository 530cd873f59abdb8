//! Hands a job that names hosts to the installed `mpirun`, which knows how to reach them.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use super::options::Options;
use super::{Refusal, locate};

/// Whose command line an `mpirun` takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    OpenMpi,
    Hydra,
}

/// That of the `mpirun` in `PATH`.
pub fn dialect() -> Result<Dialect, Refusal> {
    let output = Command::new("mpirun").arg("--version").output().map_err(|error| {
        Refusal(127, format!("other hosts are reached through mpirun: {error}. Install Open MPI or MPICH."))
    })?;
    match String::from_utf8_lossy(&output.stdout) {
        version if version.contains("HYDRA") => Ok(Dialect::Hydra),
        version if version.contains("open-mpi.org") || version.contains("Open MPI") => Ok(Dialect::OpenMpi),
        _ => Err(Refusal(
            1,
            "the mpirun in PATH is neither Open MPI's nor MPICH's. Start the program with it yourself.".into(),
        )),
    }
}

/// Replaces this process with Open MPI's or MPICH's `mpirun`, or says why not.
pub fn hand_over(programs: &[Options]) -> Refusal {
    if programs.iter().any(|options| options.nodes.is_some()) {
        return Refusal(2, "--nodes simulates nodes on this machine, so it cannot go with --host or --hostfile".into());
    }
    if programs.iter().any(|options| options.profile.is_some()) {
        return Refusal(2, "--profile records a job on this machine, so it cannot go with --host or --hostfile".into());
    }
    let hydra = match dialect() {
        Ok(dialect) => dialect == Dialect::Hydra,
        Err(refusal) => return refusal,
    };
    let mut mpirun = Command::new("mpirun");
    let mut exported = Vec::new();
    for (name, _) in env::vars_os() {
        if name.as_bytes().starts_with(b"OXSHMEM_LAUNCH_") {
            mpirun.env_remove(name);
        } else if ["SHMEM_", "SMA_", "OXSHMEM_", "FI_"]
            .iter()
            .any(|start| name.as_bytes().starts_with(start.as_bytes()))
        {
            exported.push(name);
        }
    }
    // Values travel in the environment, where other users cannot read them.
    for (name, value) in &programs[0].env {
        mpirun.envs(value.iter().map(|value| (name, value)));
        exported.extend((value.is_some() || env::var_os(name).is_some()).then(|| name.clone()));
    }
    let mut words = Words { list: Vec::new(), hydra };
    words.job(programs, &mut mpirun);
    for (index, options) in programs.iter().enumerate() {
        words.list.extend((index > 0).then(|| ":".into()));
        words.program(options, &exported, index);
    }
    Refusal(126, format!("cannot start mpirun: {}", mpirun.args(words.list).exec()))
}

/// A command line in either dialect.
struct Words {
    list: Vec<OsString>,
    hydra: bool,
}

impl Words {
    fn option(&mut self, open_mpi: &str, hydra: &str, value: Option<impl Into<OsString>>) {
        let name = if self.hydra { hydra } else { open_mpi };
        self.list.extend(value.into_iter().flat_map(|value| [name.into(), value.into()]));
    }

    fn job(&mut self, programs: &[Options], mpirun: &mut Command) {
        if !self.hydra {
            // What oshrun allows on one machine, it allows on several.
            self.list.push("--allow-run-as-root".into());
            if programs
                .iter()
                .all(|options| options.map_by.as_ref().is_none_or(|map| !map.to_lowercase().contains("oversubscribe")))
            {
                self.list.push("--oversubscribe".into());
            }
            let tuning = programs.iter().flat_map(|options| options.mca.chunks(2));
            self.list.extend(tuning.flat_map(|pair| [&["--mca".into()], pair].concat()));
        }
        if programs.iter().any(|options| options.tag_output) {
            self.list.push(if self.hydra { "-prepend-rank" } else { "--tag-output" }.into());
        }
        if let Some(limit) = programs.iter().find_map(|options| options.timeout) {
            mpirun.env("MPIEXEC_TIMEOUT", limit.as_secs_f64().ceil().to_string());
        }
        self.option("--bind-to", "-bind-to", programs.iter().find_map(|options| options.bind_to.as_ref()));
        self.option("--map-by", "-map-by", programs.iter().find_map(|options| options.map_by.as_ref()));
        let per_node = programs.iter().find_map(|options| options.npernode);
        self.option("-N", "-ppn", per_node.map(|count| count.to_string()));
    }

    fn program(&mut self, options: &Options, exported: &[OsString], index: usize) {
        self.option("--host", "-hosts", (!options.host.is_empty()).then(|| options.host.join(",")));
        self.option("--hostfile", "-f", options.hostfile.as_ref());
        self.option("-n", "-n", options.np.map(|count| count.to_string()));
        self.option("--wdir", "-wdir", options.wdir.as_ref());
        // MPICH passes the whole environment on by itself.
        for name in exported.iter().filter(|_| !self.hydra).collect::<Vec<_>>() {
            self.option("-x", "", Some(name));
        }
        let own = options.env.iter().filter(|_| index > 0);
        for (name, value) in own.filter_map(|(name, value)| Some((name, value.clone().or_else(|| env::var_os(name))?)))
        {
            if self.hydra {
                self.list.extend(["-env".into(), name.clone(), value]);
            } else {
                self.list.extend(["-x".into(), [name.clone(), value].join("=".as_ref())]);
            }
        }
        self.list.push(locate(&options.command[0], options.wdir.as_deref()).into());
        self.list.extend_from_slice(&options.command[1..]);
    }
}
