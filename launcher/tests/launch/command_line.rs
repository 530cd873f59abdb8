//! What users type after `oshrun`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::Pid;

use crate::harness::{OXSHMEM, Run, greetings, oshrun, pe, script};

#[test]
fn the_usual_spellings_and_other_launchers_habits_work() {
    let spellings = "-np 3|-n 3|-np=3|--np 3|--np=3|-n3|-np3|-n=3|--n 3|-c 3|-np 1 -np 3|-np 3 --|-N 3|-ppn 1 -nodes 3|\
        --oversubscribe --allow-run-as-root -np 3|-np 3 -bind-to none -oversubscribe|--bind-to=core -n 3|-xA=b -n 3|\
        --mca osc ^rdma -mca btl self -np 3|--map-by :OVERSUBSCRIBE -np 3|-x UNSET -x B= -np 3|-timeout 60 -wd / -n 3";
    for words in spellings.split('|') {
        assert_eq!(oshrun(&format!("{words} echo x -np 5 --help")).run().lines(), ["x -np 5 --help"; 3], "{words}");
    }
}

#[test]
fn a_mistake_gets_one_line_that_names_it() {
    for (words, status, cause) in [
        ("", 2, "no program"),
        ("-np 2", 2, "no program"),
        ("-np", 2, "--np"),
        ("-np 0 true", 2, "'0'"),
        ("-np -1 true", 2, "'-1'"),
        ("-np true", 2, "'true'"),
        ("-np 2 -frobnicate true", 2, "frobnicate"),
        ("-np 2 --tag-ouptut true", 2, "--tag-output"),
        ("-np 2 --bind-to moon true", 2, "core, none"),
        ("-np 2 -x =1 true", 2, "VAR=VALUE"),
        ("-np 2 --nodes 3 true", 2, "2 PEs cannot fill 3 nodes"),
        ("-np 2 --nodes 2 --host localhost true", 2, "--nodes"),
        ("-np 2 --wdir /nowhere true", 2, "/nowhere"),
        ("-np 2 true :", 2, "no program"),
        ("-np 2 true : true", 2, "its own -np"),
        ("-np 4000000000 true", 1, "ulimit"),
        ("-np 2 ./missing", 127, "./missing: No such file"),
        ("-np 1 sleep 1000 : -np 1 missing", 127, "missing"),
        ("-np 2 /etc/passwd", 126, "Permission denied"),
    ] {
        let ended = oshrun(words).run().expect(status, cause);
        assert!(ended.stderr.starts_with("oshrun: ") && ended.stderr.lines().count() == 1, "{words}: {ended:#?}");
    }
}

#[test]
fn the_binary_answers_to_its_other_name() {
    let help = Command::new(OXSHMEM).arg0("/somewhere/oshrun").arg("--help").run().expect(0, "").stdout;
    assert!(help.contains("oshrun -np N") && help.contains("--nodes"), "{help}");
    Command::new(OXSHMEM).arg("walk").run().expect(2, "unknown command 'walk'");
}

#[test]
fn programs_around_a_colon_form_one_job() {
    let mut command = oshrun("-np 1");
    assert_eq!(command.args(pe("hello")).args([":", "-np", "2"]).args(pe("hello")).run().lines(), greetings(3));
    let lines = oshrun("-l -x A=all -np 1 printenv A : -x A=own -np 1 printenv A : -n 1 printenv A").run().lines();
    assert_eq!(lines, ["[PE 0] all", "[PE 1] own", "[PE 2] all"]);
    assert_eq!(oshrun("-np 1 -- echo a : b").run().lines(), ["a : b"]);
}

#[test]
fn a_bare_name_is_found_in_the_working_directory() {
    let [executable, arguments @ ..] = pe("hello");
    let mut command = oshrun("-np 2");
    command.current_dir(executable.parent().unwrap()).arg(executable.file_name().unwrap()).args(arguments);
    assert_eq!(command.run().lines(), greetings(2));
}

#[test]
fn pes_are_bound_apart_only_where_the_cpus_suffice() {
    let allowed = sched_getaffinity(Pid::from_raw(0)).unwrap();
    let cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu).unwrap()).count();
    let distinct_masks = |words: String| {
        let mut masks = oshrun(&words).args(script("grep Cpus_allowed: /proc/self/status")).run().lines();
        masks.dedup();
        masks.len()
    };
    assert_eq!(distinct_masks(format!("-np {cpus}")), cpus);
    assert_eq!(distinct_masks(format!("-np {cpus} --bind-to none")), 1);
    assert_eq!(distinct_masks(format!("-np {}", cpus + 1)), 1);
}

#[test]
fn a_low_soft_limit_on_open_files_binds_the_pes_but_not_the_launcher() {
    let text = "ulimit -Sn 40; exec \"$0\" run -np 20 sh -c 'ulimit -Sn'";
    assert_eq!(Command::new("sh").args(["-c", text, OXSHMEM]).run().lines(), ["40"; 20]);
}
