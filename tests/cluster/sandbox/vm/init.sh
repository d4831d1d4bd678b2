#!/busybox sh
# shellcheck shell=sh
# A node's first process, in its initramfs.
set -e
/busybox mkdir -p /bin /dev /disk
/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*; do
  # Some are for processors that this one is not.
  insmod "$module" 2>/dev/null || true
done
ip address add "$(cat /address)/24" dev eth0
ip link set eth0 up
mount -t ext4 /dev/vda /disk

if [ ! -e /disk/etc/configured ]; then
  # A file that exists keeps its owner and mode.
  (cd /replace && find . -type f) | while read -r file; do
    mkdir -p "/disk/${file%/*}"
    cat "/replace/$file" >"/disk/$file"
  done
  for file in etc/passwd etc/group; do
    cat "/append/$file" >>"/disk/$file"
  done
  touch /disk/etc/configured
fi
cp /each-boot/* /disk/etc
umount /dev
exec switch_root /disk /sbin/init
