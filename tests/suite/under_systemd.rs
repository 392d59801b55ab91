//! Generated and shipped units, started by a real systemd.

mod machine;

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;

use machine::Machine;

use crate::support::mounts::{Disk, Format};

const PLAN: &str = "/etc/arius-run/plan.toml";
const SERVICE: &str = "arius-run-plan-photos.service";
const WATCHER: &str = "arius-run-plan.watch.service";
const EAGER: &str = "watch = { settle = '100ms', min-interval = '0s' }";
const PLAIN: &str = "path = '/mnt/vault'\nencrypt = false";
const ON_USB: &str = "path = '/mnt/usb/vault'\nencrypt = false\nremovable = true";

fn machine_with_a_photo() -> Machine {
    let machine = Machine::boot();
    machine.write("/srv/photos/first", "first");
    machine
}

fn configure(machine: &Machine, repository: &str, source: &str, job: &str) {
    let job = format!("[job.photos]\nsource = '{source}'\nrepository = 'main'\n{job}");
    machine.write(PLAN, &format!("[repository.main]\n{repository}\n{job}\n"));
}

/// Writes the units, and follows the instructions that are printed.
#[track_caller]
fn install(machine: &Machine) {
    let written = machine.run(&format!("arius-run systemd {PLAN} --out /etc/systemd/system --json")).ok().json();
    for command in written["commands"].as_array().unwrap() {
        machine.run(command.as_str().unwrap()).ok();
    }
}

#[track_caller]
fn until_archived(machine: &Machine, path: &str) {
    machine.until(&format!("arius-run ls {PLAN} {path}"));
}

#[track_caller]
fn until_last_run_is(machine: &Machine, outcome: &str) {
    machine.until(&format!("arius-run history {PLAN} --limit 1 | grep ' {outcome} '"));
}

/// A disk that is `/dev/usb` in the machine, and mounted nowhere.
fn usb_disk(machine: &Machine) -> Disk {
    let point = tempfile::tempdir().unwrap();
    let disk = Disk::new(Format::Ext4, point.path());
    disk.unmount();
    machine.plug_in(&disk.device, "/dev/usb");
    machine.run("mkdir /mnt/usb").ok();
    disk
}

/// The kernel refuses an exclusive open while the disk is mounted in any namespace.
#[track_caller]
fn assert_free(machine: &Machine, disk: &Disk) {
    machine.run("! grep ' /mnt/usb' /proc/[0-9]*/mounts").ok();
    let is_free = || File::options().read(true).custom_flags(libc::O_EXCL).open(&disk.device).is_ok();
    // Another test's new namespace may hold a copy of the mount for a moment.
    let mut tries = 0;
    while !is_free() {
        tries += 1;
        assert!(tries < 100, "the disk is still in use");
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

#[test]
#[ignore = "needs root"]
fn a_timer_starts_its_service_with_a_credential() {
    let machine = machine_with_a_photo();
    machine.write("/etc/credstore/vault", "a passphrase from the store");
    configure(
        &machine,
        "path = '/mnt/vault'\npassphrase = { credential = 'vault' }",
        "/srv/photos",
        "schedule = 'daily'",
    );
    // The timer makes up for a scheduled time that has passed since it last fired.
    machine.run("mkdir -p /var/lib/systemd/timers").ok();
    machine.run("touch -d '2 days ago' /var/lib/systemd/timers/stamp-arius-run-plan-photos.timer").ok();
    install(&machine);
    until_last_run_is(&machine, "done");
    machine.run(&format!("arius-run restore {PLAN} --to /tmp/out; cmp /tmp/out/first /srv/photos/first")).ok();
    machine.run(&format!("systemctl restart {SERVICE}")).ok();
    machine.until("grep 'not due' /var/log/services");
}

#[test]
#[ignore = "needs root"]
fn a_watcher_is_confined_and_reloads_and_stops_cleanly() {
    let machine = machine_with_a_photo();
    configure(&machine, PLAIN, "/srv/photos", EAGER);
    install(&machine);
    until_archived(&machine, "first");

    let pid = machine.run(&format!("systemctl show --value -p MainPID {WATCHER}")).ok().stdout.trim().to_owned();
    machine.run(&format!("grep 'Seccomp:.2' /proc/{pid}/status; grep 'NoNewPrivs:.1' /proc/{pid}/status")).ok();
    for path in ["/srv/photos/x", "/etc/x", "/home/x", "/root/x"] {
        machine.run(&format!("nsenter --mount --target {pid} touch {path}")).exits(1).says("Read-only");
    }

    configure(&machine, PLAIN, "/srv/photos", &format!("{EAGER}\nexclude = ['*.tmp']"));
    machine.run(&format!("systemctl reload {WATCHER}")).ok();
    machine.until("grep 'reloaded the manifest' /var/log/services");
    machine.run("echo > /srv/photos/a.tmp; echo > /srv/photos/second").ok();
    until_archived(&machine, "second");
    machine.run(&format!("arius-run ls {PLAN} a.tmp")).exits(1);
    machine.run(&format!("systemctl stop {WATCHER}; systemctl show -p Result {WATCHER}")).ok().says("Result=success");
}

#[test]
#[ignore = "needs root"]
fn a_watcher_lets_go_of_a_disk_that_is_unmounted_and_uses_it_again() {
    let machine = machine_with_a_photo();
    let disk = usb_disk(&machine);
    configure(&machine, ON_USB, "/srv/photos", EAGER);
    machine.run(&format!("mount /dev/usb /mnt/usb; arius-run {PLAN}")).ok();
    install(&machine);
    machine.until(&format!("systemctl show -p StatusText {WATCHER} | grep done"));

    machine.run("umount /mnt/usb").ok();
    assert_free(&machine, &disk);
    machine.write("/srv/photos/second", "second");
    until_last_run_is(&machine, "skipped");
    machine.run("test ! -e /mnt/usb/vault; mount /dev/usb /mnt/usb; echo > /srv/photos/third").ok();
    until_archived(&machine, "third");

    // The same holds for a disk that comes after the service has started.
    machine.run(&format!("systemctl stop {WATCHER}; umount /mnt/usb; systemctl start {WATCHER}")).ok();
    until_last_run_is(&machine, "skipped");
    machine.run("mount /dev/usb /mnt/usb; echo > /srv/photos/fourth").ok();
    until_archived(&machine, "fourth");
    machine.until("umount /mnt/usb");
    assert_free(&machine, &disk);
}

#[test]
#[ignore = "needs root"]
fn a_watcher_outlives_the_disk_of_its_source() {
    let machine = Machine::boot();
    let disk = usb_disk(&machine);
    machine.run("mount /dev/usb /mnt/usb; mkdir -p /mnt/usb/camera/photos; echo > /mnt/usb/camera/photos/first").ok();
    let repository = "path = '/srv/vault'\nencrypt = false";
    configure(&machine, repository, "/mnt/usb/camera/photos", &format!("{EAGER}\nwrite-pointers = true"));
    install(&machine);
    until_last_run_is(&machine, "done");

    // This is what systemd does when a disk is pulled out.
    machine.until("systemctl stop mnt-usb.mount");
    assert_free(&machine, &disk);
    machine.run(&format!("systemctl is-active {WATCHER}")).ok();
    machine.run("mount /dev/usb /mnt/usb; echo new > /mnt/usb/camera/photos/second").ok();
    machine.until("test -e /mnt/usb/camera/photos/second.pointer.arius");
}

#[test]
#[ignore = "needs root"]
fn a_disk_cannot_be_unmounted_under_a_scheduled_run() {
    let machine = machine_with_a_photo();
    let disk = usb_disk(&machine);
    configure(&machine, ON_USB, "/srv/photos", "schedule = 'daily'");
    machine.run(&format!("mount /dev/usb /mnt/usb; ARIUS_RUN_NOW=2020-01-01T00:00Z arius-run {PLAN}")).ok();
    configure(&machine, &format!("{ON_USB}\nupload-limit = '2kB/s'"), "/srv/photos", "schedule = 'daily'");
    install(&machine);
    machine.run(&format!("head -c 4M /dev/urandom > /srv/photos/film; systemctl start {SERVICE}")).ok();
    machine.until(&format!("arius-run status {PLAN} | grep progress"));

    machine.run("umount /mnt/usb").exits(32).says("busy");
    machine.run(&format!("systemctl stop {SERVICE}; umount /mnt/usb")).ok();
    assert_free(&machine, &disk);
}

#[test]
#[ignore = "needs root"]
fn a_confined_job_writes_pointers_in_a_home() {
    let machine = Machine::boot();
    machine.write("/home/ann/first", "first");
    configure(&machine, PLAIN, "/home/ann", "schedule = 'daily'\nwrite-pointers = true");
    install(&machine);
    machine.run(&format!("systemctl start {SERVICE}")).ok();
    machine.until("test -e /home/ann/first.pointer.arius");
}

#[test]
#[ignore = "needs root"]
fn a_restart_after_a_timeout_finds_nothing_due() {
    let machine = machine_with_a_photo();
    configure(&machine, PLAIN, "/srv/photos", "schedule = '0 0 1 1 *'\ntimeout = '1ns'");
    machine.write(&format!("/etc/systemd/system/{SERVICE}.d/soon.conf"), "[Service]\nRestartSec=100ms\n");
    install(&machine);
    machine.run(&format!("systemctl start {SERVICE}")).ok();
    machine.until("grep 'not due' /var/log/services");
    let history = machine.run(&format!("arius-run history {PLAN} --json")).ok().json();
    assert_eq!(history["runs"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn the_templates_run_and_let_go_of_a_disk() {
    let machine = machine_with_a_photo();
    let disk = usb_disk(&machine);
    for name in ["arius-run@.service", "arius-run@.timer", "arius-run-watch@.service"] {
        let text = std::fs::read_to_string(format!("{}/systemd/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        machine.write(&format!("/etc/systemd/system/{name}"), &text);
    }
    configure(&machine, ON_USB, "/srv/photos", &format!("schedule = 'monthly'\n{EAGER}"));
    machine.run("mount /dev/usb /mnt/usb; mkdir -p /var/lib/systemd/timers").ok();
    machine.run("touch -d '2 days ago' /var/lib/systemd/timers/stamp-arius-run@plan.timer").ok();
    machine.run("systemctl daemon-reload; systemctl enable --now arius-run@plan.timer").ok();
    until_last_run_is(&machine, "done");

    machine.run("systemctl enable --now arius-run-watch@plan.service; echo > /srv/photos/second").ok();
    until_archived(&machine, "second");
    machine.until("umount /mnt/usb");
    assert_free(&machine, &disk);
}

#[test]
#[ignore = "needs root"]
fn a_user_unit_gets_its_credential() {
    let machine = Machine::boot();
    machine.write("/home/ann/photos/first", "first");
    machine.write("/home/ann/.config/credstore/vault", "a passphrase from the store");
    configure(&machine, "path = '~/vault'\npassphrase = { credential = 'vault' }", "~/photos", "schedule = 'daily'");
    let environment = "HOME=/home/ann XDG_RUNTIME_DIR=/run/user/1000";
    let manager = format!(
        "[Service]\nType=notify\nUser=ann\nDelegate=yes\nEnvironment={environment}\n\
         UnsetEnvironment=SYSTEMD_UNIT_PATH\nExecStart=/usr/lib/systemd/systemd --user --unit=basic.target\n"
    );
    machine.write("/etc/systemd/system/ann.service", &manager);
    // Hiding the distribution's own user services keeps them from starting.
    machine.run("mount -t tmpfs none /usr/lib/systemd/user").ok();
    machine.write("/usr/lib/systemd/user/basic.target", "[Unit]\nDefaultDependencies=no\n");
    machine.write("/usr/lib/systemd/user/service.d/log.conf", "[Service]\nStandardOutput=append:/home/ann/log\n");
    machine.run("mkdir -p -m 700 /run/user/1000; chown -R ann:ann /home/ann /run/user/1000").ok();
    let as_ann = format!("setpriv --reuid=1000 --regid=1000 --clear-groups env {environment}");
    machine.run(&format!("{as_ann} arius-run systemd {PLAN} --user --out /home/ann/.config/systemd/user")).ok();
    machine.run("systemctl daemon-reload; systemctl start ann.service").ok();
    let explain = format!("{as_ann} systemctl --user status {SERVICE} || true; cat /home/ann/log; exit 1");
    machine.run(&format!("{as_ann} systemctl --user start {SERVICE} || {{ {explain}; }}")).ok();
    machine.until(&format!("{as_ann} arius-run history {PLAN} | grep ' done '"));
}

#[test]
#[ignore = "needs root"]
fn a_server_is_confined_to_what_its_pages_write() {
    let machine = machine_with_a_photo();
    configure(&machine, PLAIN, "/srv/photos", "schedule = 'daily'\n[web]\nrestore-to = '/home/restored'");
    install(&machine);
    until_archived(&machine, "first");
    let fetch = "import urllib.request; print(urllib.request.urlopen('http://127.0.0.1:9797/').read())";
    machine.run(&format!("python3 -c \"{fetch}\"")).ok().says("To log in");

    let pid = machine.run("systemctl show --value -p MainPID arius-run-plan.serve.service").ok().stdout;
    let touch = |path| machine.run(&format!("nsenter --mount --target {} touch {path}", pid.trim()));
    for path in ["/srv/photos/x", "/etc/arius-run/x", "/home/restored"] {
        touch(path).ok();
    }
    for path in ["/etc/x", "/root/x"] {
        touch(path).exits(1).says("Read-only");
    }
}
