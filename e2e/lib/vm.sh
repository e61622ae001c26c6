# shellcheck shell=bash
# The local cluster in a virtual machine that has only cgroup v2, under software emulation.
#
# The machine has Debian's kernel and no network. It sees this machine's files read-only, below a layer in its memory.

vm_modules=(virtio_pci virtio_blk 9pnet_virtio 9p overlay crc32c_generic ext4)

# It mounts the root, and hands over to /job.
build_initramfs() { # folder to build in, folder of the kernel's modules
  local root=$1/initramfs
  mkdir -p "$root"/{bin,host,layer,new,proc}
  cp "$(command -v busybox)" "$root/bin/"
  cp "$1/job" "$root/"
  mkdir -p "$root/lib/modules"
  cp -al "$2" "$root/lib/modules/" 2>/dev/null || cp -a "$2" "$root/lib/modules/"
  rm -rf "$root"/lib/modules/*/kernel/{sound,drivers/{gpu,media,scsi,infiniband,net/{ethernet,wireless}}}
  busybox depmod -b "$root" "${2##*/}"
  cat >"$root/init" <<END
#!/bin/busybox sh
set -e
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
for module in ${vm_modules[*]}; do modprobe \$module; done
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
mount -t tmpfs tmpfs /layer
mkdir /layer/upper /layer/work
mount -t overlay -o lowerdir=/host,upperdir=/layer/upper,workdir=/layer/work overlay /new
mount -t devtmpfs devtmpfs /new/dev
mkdir -p /new/dev/pts /new/dev/shm /new/disk /new/lib/modules /new/vm
mount -t devpts devpts /new/dev/pts
mount -t tmpfs tmpfs /new/dev/shm
mount -t ext4 /new/dev/vda /new/disk
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t cgroup2 cgroup2 /new/sys/fs/cgroup
ln -s /proc/self/fd /new/dev/fd
cp -a /lib/modules/* /new/lib/modules/
cp /bin/busybox /new/vm/modprobe
cp /job /new/vm/
echo /vm/modprobe >/proc/sys/kernel/modprobe
modprobe fuse
exec switch_root /new /bin/bash /vm/job
END
  chmod +x "$root/init"
  (cd "$root" && find . | busybox cpio -o -H newc) >"$1/initramfs.cpio"
}

test_in_vm() {
  local tools kernel tests scratch=$CLUSTER_DIR-vm
  # The machine can fetch and build nothing, and booting the cluster once out here does both.
  fresh_cluster
  e2e/cluster down
  tests=$(e2e/suite --executable)
  tools=$(e2e/tools qemu-system-x86_64 debian-kernel busybox mkfs.ext4)
  PATH=$tools:$PATH:/usr/sbin:/sbin
  kernel=$(find "$tools/../debian/boot" -name 'vmlinuz-*' | sort -V | tail -n1)
  rm -rf "$scratch"
  mkdir "$scratch"
  cat >"$scratch/job" <<END
export HOME=$(printf %q "$HOME") PATH=$(printf %q "$PATH") CLUSTER_DIR=/disk/cluster TMPDIR=/disk SLOWDOWN=10
${CSI_CM_TOOLS:+export CSI_CM_TOOLS=$(printf %q "$CSI_CM_TOOLS")}
cd $(printf %q "$PWD") && [[ \$(stat -fc %T /sys/fs/cgroup) == cgroup2fs ]] &&
  e2e/cluster up &&
  e2e/cluster install $(printf %q "${target:?}")/debug/examples/{csi-cm-static,s390-simulator} &&
  e2e/cluster exec e2e/demo &&
  e2e/cluster exec $(printf %q "$tests") --test-threads 1 a_tenant_that_hoards_memory &&
  echo "passed on cgroup v2" || tail -n 20 /disk/cluster/log/*
echo o >/proc/sysrq-trigger
sleep 60
END
  build_initramfs "$scratch" "$tools/../debian/lib/modules/${kernel##*/vmlinuz-}"
  truncate --size 20G "$scratch/disk"
  mkfs.ext4 -q "$scratch/disk"
  qemu-system-x86_64 -accel tcg,thread=multi -cpu max -smp "$(nproc)" -m 6G -nodefaults -display none -no-reboot \
    -serial stdio -kernel "$kernel" -initrd "$scratch/initramfs.cpio" \
    -append "console=ttyS0 quiet panic=-1 cgroup_no_v1=all mitigations=off" \
    -drive "file=$scratch/disk,format=raw,if=virtio,cache=unsafe" \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap </dev/null | tee "$scratch/console"
  grep -q '^passed on cgroup v2' "$scratch/console" || die "the virtual machine's run failed; see $scratch/console"
  rm -rf "$scratch"
}
