//! The libc hooks: what they show of the device, and that they show nothing else.

use std::fs;

use ferroce_tests::{Host, Ready, Signal, compile, pair, quote, run_outside, wait_until};

const DEVICE: &str = "/sys/class/infiniband/ferroce0";

fn in_launch(host: &Host, script: &str) -> String {
    let output = host.ferroce(&format!("bash -eo pipefail -c {}", quote(script))).succeeds();
    assert_eq!(output.stderr, "");
    output.stdout
}

/// The script must do the same inside a launch and outside, and start no agent.
fn assert_unchanged(host: &Host, script: &str, expected: &str) {
    let script = format!("cd $(mktemp -d); export HOME=$PWD\n{script}");
    let plain = host.program(&format!("bash -eo pipefail -c {}", quote(&script))).succeeds();
    plain.expect(expected);
    assert_eq!(in_launch(host, &script), plain.stdout);
    assert!(host.agent().is_none());
}

#[test]
fn libc_sees_the_view() {
    Host::new().ferroce(&compile("hooks/view")).cases_pass();
}

#[test]
fn descriptors_behave_as_the_kernels() {
    Host::new().ferroce(&compile("hooks/descriptors")).cases_pass();
}

#[test]
fn everyday_tools_see_the_view_where_nothing_is_writable() {
    let host = Host::new();
    host.configure("for dir in /tmp /dev/shm; do mount -o remount,ro $dir; done");
    let python = "import glob, os; print(*glob.glob('/sys/class/infiniband/*'), \
                  sum(len(files) for _, _, files, _ in os.fwalk('/dev/infiniband')))";
    for (script, expected) in [
        (format!("ls {DEVICE}/device/net/"), "net0\n"),
        (format!("cat {DEVICE}/ports/1/gids/0"), "0000:0000:0000:0000:0000:ffff:0a4d:0001\n"),
        (format!("read -r state < {DEVICE}/ports/1/state; echo $state"), "4: ACTIVE\n"),
        (
            format!("cd {DEVICE}/ports; ls; cd 1; cat link_layer; cd /; ls -d sys"),
            "1\nEthernet\nsys\n",
        ),
        (format!("grep -rh RoCE {DEVICE} | uniq"), "RoCE v2\n"),
        ("find /dev/infiniband -type c -name 'r*'".into(), "/dev/infiniband/rdma_cm\n"),
        ("ls -lR /sys/class/infiniband | grep -c node_guid".into(), "1\n"),
        ("ibstat ferroce0 | grep State | tr -d '\t'".into(), "State: Active\n"),
        (format!("python3 -c {}", quote(python)), "/sys/class/infiniband/ferroce0 2\n"),
    ] {
        assert_eq!(in_launch(&host, &script), expected, "{script}");
    }
    assert!(host.agent().is_none(), "looking starts no agent");
}

#[test]
fn port_counters_are_live() {
    let host = Host::new();
    let _agent = host.start_agent();
    let counter = |name| {
        let text = in_launch(&host, &format!("cat {DEVICE}/ports/1/counters/{name}"));
        text.trim().parse::<u64>().unwrap()
    };
    assert_eq!(counter("port_rcv_packets"), 0);
    let side = |peer| host.ferroce(&format!("ibv_rc_pingpong -n 100 -s 4000 {peer}"));
    pair(side(""), Ready::VERBS_TOOL, side("localhost"));
    assert!(counter("port_rcv_packets") >= 200);
    assert!((200_000..250_000).contains(&counter("port_xmit_data")), "it counts words");
}

#[test]
fn nothing_is_left_after_sigkill() {
    let host = Host::new();
    let mut server = host.ferroce("ibv_rc_pingpong").spawn();
    server.wait_ready(Ready::VERBS_TOOL);
    server.signal(Signal::KILL);
    server.wait();
    wait_until("every process to end", 10, || host.processes().is_empty());
    for directory in [host.path("/tmp"), host.path("/dev/shm"), host.dir()] {
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0, "{directory:?}");
    }
}

#[test]
fn the_hooks_are_inert_outside_a_launch() {
    let host = Host::new();
    host.ferroce(&format!("test -d {DEVICE}")).succeeds();
    host.ferroce(&format!("env -u FERROCE_DEVICE test ! -e {DEVICE}")).succeeds();
}

#[test]
fn bash_is_unchanged() {
    let script = r#"ls /proc/self/fd /sys/class /dev; grep -E '^(Sig[BIC]|Threads)' /proc/self/status
        exec 7>seven 200>&7; echo one >&200; exec 7>&- 200>&-; cat seven <(echo two) - <<<three
        trap 'echo caught' USR1; kill -USR1 $$; yes | head -1 || echo $?
        mkdir -p a/b; ln -s a/b link; cd -P link; basename "$PWD"; cd ../..; echo */ a/*
        cat missing seven/x 2>&1 || true"#;
    assert_unchanged(&Host::new(), script, "one\ntwo\nthree\ncaught\ny\n141\nb\n");
}

#[test]
fn python_is_unchanged() {
    let program = r#"
import concurrent.futures, os, pathlib, shutil, subprocess
pathlib.Path("a/b").mkdir(parents=True)
pathlib.Path("a/b/c").write_text("text")
shutil.copytree("a", "copy")
print(sorted(map(str, pathlib.Path().rglob("*"))), os.listdir("/proc/self/fd"))
print(subprocess.run(["cat", "c"], cwd="copy/b", capture_output=True))
for call in (lambda: os.close(99), lambda: os.read(-1, 1), lambda: os.stat(""), lambda: os.dup2(99, 5)):
    try:
        call()
    except OSError as error:
        print(error)
with concurrent.futures.ProcessPoolExecutor(2) as pool:
    print("sum", sum(pool.map(abs, range(-100, 0))))
"#;
    assert_unchanged(&Host::new(), &format!("python3 -c {}", quote(program)), "sum 5050");
}

#[test]
fn git_is_unchanged() {
    let script = "export GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a@b,DATE='1700000000 +0000'}
        git init -q -b main one; cd one; seq 1000 > file; git add .; git commit -qm first; git gc -q
        git clone -q --no-local . ../two; cd ../two; echo >> file; git status -s; git log --stat";
    assert_unchanged(&Host::new(), script, "1000 insertions");
}

#[test]
fn cargo_is_unchanged() {
    let host = Host::new();
    let toolchain = run_outside(std::process::Command::new("rustc").args(["--print", "sysroot"]));
    // `nobody` may be unable to reach the toolchain where it is.
    host.configure(&format!("mkdir rust; mount --bind {} rust", quote(toolchain.trim())));
    let script = format!(
        "PATH={}/rust/bin:$PATH; cargo new -q --vcs none hello; cd hello; cargo run -q --offline",
        host.dir().display()
    );
    assert_unchanged(&host, &script, "Hello, world!");
}

#[test]
fn a_jvm_is_unchanged() {
    let program = r#"import java.nio.file.*;
        class Main { public static void main(String[] words) throws Exception {
            Files.writeString(Files.createDirectories(Path.of("a/b")).resolve("c"), "text\n");
            Files.walk(Path.of("a")).forEach(System.out::println);
            new ProcessBuilder("cat", "a/b/c").inheritIO().start().waitFor();
            try { words = null; words.clone(); } catch (NullPointerException e) { System.out.println("caught"); }
        } }"#;
    let script = format!("echo {} > Main.java; java Main.java", quote(program));
    assert_unchanged(&Host::new(), &script, "a/b/c\ntext\ncaught\n");
}

#[test]
fn a_program_built_with_address_sanitizer_runs() {
    let host = Host::new();
    let source = "#include <infiniband/verbs.h>\nstruct ibv_device **list;
        int main(void) { list = ibv_get_device_list(0); return ibv_close_device(ibv_open_device(*list)); }";
    host.sh(&format!("echo {} | cc -fsanitize=address -xc - -libverbs", quote(source))).succeeds();
    host.ferroce("./a.out").succeeds();
}

#[test]
fn another_library_may_hook_the_same_calls() {
    let host = Host::new();
    let script = "sh -c 'touch file; stat -c %U file; realpath .; ibv_devinfo'";
    host.ferroce(&format!("fakeroot {script}")).succeeds().expect("root\n").expect("ferroce0");
    let ours_first = format!("LD_PRELOAD=${{LD_PRELOAD##*:}}:$LD_PRELOAD {script}");
    host.ferroce(&format!("fakeroot sh -c {}", quote(&ours_first))).succeeds().expect("ferroce0");
}
