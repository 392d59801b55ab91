# Becomes systemd, as PID 1 of new namespaces. Its root is empty but for a read-only /usr.
# shellcheck shell=sh
# Arguments: an empty folder for the root, and the arius-run binary.
set -eu
root=$1
binary=$2

# A real PID 1 is not niced. Under a niced one, a user unit cannot set its scheduling policy.
renice 0 $$ > /dev/null

mount -t tmpfs -o mode=755 root "$root"
cd "$root"
mkdir -p dev etc/systemd/system home media mnt old proc root run srv sys tmp usr var/lib var/log var/tmp
mount --bind -o ro /usr usr
for folder in bin sbin lib lib64; do
    ln -s "usr/$folder" "$folder"
done
mount -t tmpfs -o mode=755 programs usr/local/bin
touch usr/local/bin/arius-run
mount --bind -o ro "$binary" usr/local/bin/arius-run

mount -t proc proc proc
mount --bind -o ro proc/sys proc/sys
mount -t sysfs -o ro sysfs sys
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty dev/
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx

printf 'root:x:0:0::/root:/bin/sh\nann:x:1000:1000::/home/ann:/bin/sh\n' > etc/passwd
printf 'root:x:0:\nann:x:1000:\n' > etc/group
printf 'ID=test\n' > etc/os-release
printf '0123456789abcdef0123456789abcdef\n' > etc/machine-id

# These are the only units that it knows.
units=etc/systemd/system
for target in sysinit basic timers multi-user; do
    printf '[Unit]\nDefaultDependencies=no\n' > "$units/$target.target"
done
mkdir "$units/service.d"
printf '[Service]\nStandardOutput=append:/var/log/services\n' > "$units/service.d/log.conf"

pivot_root . old
umount --lazy /old
mount --make-rshared /
exec setpriv --bounding-set=-sys_boot,-sys_time,-sys_module,-sys_rawio \
    env -i container=test SYSTEMD_UNIT_PATH=/etc/systemd/system \
    SYSTEMD_GENERATOR_PATH=/none SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/none \
    /usr/lib/systemd/systemd --system --unit=multi-user.target
