//! The `ferroce` command: `run`, `env`, `status`, `doctor` and the help.

use ferroce_tests::{Host, Ready, Signal, quote, staged, wait_until};

#[test]
fn run_becomes_the_program() {
    let host = Host::new();
    assert_eq!(host.ferroce("sh -c 'exit 42'").run().status, Some(42));
    assert_eq!(host.ferroce("sh -c 'kill -TERM $$'").run().status, Some(143));
    assert_eq!(host.ferroce("printf '[%s]' '' --help 'a b'").succeeds().stdout, "[][--help][a b]");
    assert_eq!(host.sh("ferroce run echo --name x").succeeds().stdout, "--name x\n");
    host.sh("exec ferroce run -- sh -c \"test \\$\\$ = $$\"").succeeds();

    let inherited = |launcher: &str| {
        let look = "sh -c 'grep SigIgn /proc/self/status; test ! -e /proc/self/fd/0'";
        host.sh(&format!("trap '' PIPE HUP; {launcher} {look} <&-")).succeeds().stdout
    };
    assert_eq!(inherited("ferroce run --"), inherited(""));
}

#[test]
fn a_pipe_closes_when_the_program_ends() {
    let host = Host::new();
    host.sh("ferroce run --name soft1 -- ibv_devinfo | cat").succeeds().expect("hca_id:\tsoft1");
    wait_until("the agent to end", 10, || host.processes().is_empty());
}

#[test]
fn run_says_why_a_program_cannot_have_the_device() {
    let host = Host::new();
    host.configure(
        "touch plain; cp /bin/true setuid; chmod u+s setuid
         echo 'int main(void) { return 3; }' | cc -static -xc - -o static",
    );
    for (program, status, message) in [
        ("no-such-program", 127, "cannot run no-such-program: it is not in PATH"),
        ("./missing", 127, "No such file"),
        ("./plain", 126, "Permission denied"),
        ("./static", 3, "statically linked"),
        ("./setuid", 0, "it is setuid"),
    ] {
        let output = host.ferroce(program).run();
        assert_eq!((output.expect(message).status, &*output.stdout), (Some(status), ""));
    }
}

#[test]
fn bad_options_name_the_cause_and_the_cure() {
    let host = Host::new();
    host.configure(
        "ip link add bare type veth peer name off; ip link set bare addrgenmode none up
         ip link add tiny mtu 300 type veth peer name tiny1
         ip address add 10.9.0.1/24 dev tiny; ip link set tiny up",
    );
    for (option, status, message) in [
        ("--netdev nothing", 125, "no interface is named \"nothing\"; `ip -brief address`"),
        ("--netdev a-name-that-is-far-too-long", 125, "no interface is named"),
        ("--netdev off", 125, "is down; bring it up with `ip link set off up`"),
        ("--netdev bare", 125, "has no IP address; add one"),
        ("--netdev tiny", 125, "too small for RoCE; raise it"),
        ("--capture /no/such.pcap", 125, "cannot write the capture /no/such.pcap"),
        ("--pkeys 0xffff,0x18001", 2, "\"0x18001\" is not a 16-bit number"),
        ("--fault drop=200%", 2, "is not a rate"),
        ("--name ../x", 2, "a device name is"),
    ] {
        let output = host.ferroce("echo ran").option(option).run();
        assert_eq!((output.expect(message).status, &*output.stdout), (Some(status), ""));
    }
}

#[test]
fn a_held_udp_port_is_explained() {
    let host = Host::new();
    let hold = "import socket, time; held = socket.socket(type=socket.SOCK_DGRAM); \
                held.bind(('', 4791)); print('held', flush=True); time.sleep(600)";
    for (user, message) in
        [(4242, "another user (uid 4242) holds it"), (65534, "another program holds it")]
    {
        let mut holder = host.program(&format!("python3 -c {}", quote(hold))).as_user(user).spawn();
        holder.wait_ready(Ready::Printed("held"));
        let output = host.ferroce("true").option("--netdev net0").run();
        assert_eq!(output.expect(message).expect("another network namespace").status, Some(125));
        holder.signal(Signal::KILL);
        holder.wait();
    }
}

#[test]
fn run_keeps_other_preloads_and_replaces_an_outer_launch() {
    let host = Host::new();
    let inner = "ferroce run -- sh -c 'echo $LD_PRELOAD $FERROCE_DEVICE ${FERROCE_PKEYS-none}'";
    let launch =
        host.ferroce(inner).option("--name outer --pkeys 1").env("LD_PRELOAD", "libm.so.6");
    assert_eq!(
        launch.succeeds().stdout,
        format!("libm.so.6:{} ferroce0 none\n", staged("libferroce.so"))
    );
}

#[test]
fn env_is_safe_to_eval() {
    let host = Host::new();
    let name = "it's $(touch evil) `touch evil`\n\"a\" \\ file";
    let script = "eval \"$(ferroce env --name soft1 --capture \"$1\")\"
        cd /; ls /sys/class/infiniband; printf %s \"$FERROCE_CAPTURE\"";
    for shell in ["dash", "bash"] {
        let output =
            host.program(&format!("{shell} -ec {} - {}", quote(script), quote(name))).succeeds();
        assert_eq!(output.stdout, format!("soft1\n{}", host.dir().join(name).display()));
    }
    assert!(host.dir().join(name).exists() && !host.dir().join("evil").exists());
}

#[test]
fn status_shows_processes_and_does_not_wait_for_a_stopped_one() {
    let host = Host::new();
    let json = |expression: &str| {
        let program = format!("import json, sys; s = json.load(sys.stdin); print({expression})");
        host.sh(&format!("ferroce status --json | python3 -c {}", quote(&program)))
            .succeeds()
            .stdout
    };
    assert_eq!(json("s['agent_pid'], s['processes']"), "None []\n");
    host.program("ferroce status").succeeds().expect("No program");

    let mut server = host.ferroce("ibv_rc_pingpong -e -n 2000000000 -r 20").spawn();
    server.wait_ready(Ready::VERBS_TOOL);
    let qp = "[s['processes'][0]['qps'][0][key] for key in ('kind', 'state', 'peer')]";
    assert_eq!(json(qp), "['RC', 'INIT', None]\n");
    assert_eq!(json("s['processes'][0]['pid']"), format!("{}\n", server.pid_on_host()));
    host.program("ferroce status").succeeds().expect("ibv_rc_pingpong").expect(" 20/");

    let _client = host.ferroce("ibv_rc_pingpong -e -n 2000000000 localhost").spawn();
    wait_until("traffic", 20, || json("s['counters']['packets_received'] > 10") == "True\n");
    server.signal(Signal::STOP);
    wait_until("the stop", 20, || {
        json("[p['responding'] for p in s['processes']]") == "[False, True]\n"
    });
    host.program("ferroce status")
        .limit(10)
        .succeeds()
        .expect("no answer")
        .expect("(shared memory)");
}

#[test]
fn doctor_tries_the_device() {
    let host = Host::new();
    let output = host.program("ferroce doctor").succeeds();
    output
        .expect("private ABI ")
        .expect("ferroce0 opens")
        .expect("rmem_max")
        .expect("4791     free");
    assert_eq!(host.ferroce("ferroce doctor").succeeds().stdout, output.stdout);

    host.sh("echo 'not a library' > libibverbs.so.1").succeeds();
    let broken = host.program("ferroce doctor").env("LD_LIBRARY_PATH", ".").run();
    assert_eq!(broken.expect("FAIL  libibverbs").expect("cure: install it").status, Some(1));
}

#[test]
fn help_and_completions_are_there() {
    let host = Host::new();
    host.program("ferroce --version").succeeds().expect(env!("CARGO_PKG_VERSION"));
    host.program("ferroce run --help").succeeds().expect("Examples:");
    let complete =
        "eval \"$(ferroce completions bash)\"; COMP_WORDS=(ferroce run --ne) COMP_CWORD=2
        _ferroce ferroce --ne run; echo ${COMPREPLY[*]}";
    assert_eq!(host.sh(complete).succeeds().stdout, "--netdev\n");
}
