#!/bin/sh
# Shared by the .deb's and the RPM's scripts. No per cent signs: RPM would expand them.
set -e

plugin='/usr/lib/slurm/spank_brolga[_a-z]*\.so'
mark='#brolga-removed# '
shipped_profile=/usr/share/brolga/apparmor.profile
profile=/etc/apparmor.d/brolga

# Applies the sed command $2 to the lines that match $1 in Slurm's lists of plugins.
edit_plugstack() {
  for file in /etc/slurm/plugstack.conf /etc/slurm/plugstack.conf.d/*.conf; do
    if grep -Eqs "$1" "$file"; then
      sed -E --in-place --follow-symlinks "\\,$1,$2" "$file" ||
        echo "warning: cannot change Brolga's line in $file; do so by hand" >&2
    fi
  done
}

# A line that requires a missing plugin stops every srun and slurmd. It is kept as a comment, so
# that its arguments come back with the package.
unload_plugin() {
  edit_plugstack "^[[:space:]]*(required|optional)[[:space:]]+$plugin" "s,^,$mark,"
}

has_systemd() {
  [ -d /run/systemd/system ]
}

stop_timers() {
  if has_systemd; then
    systemctl stop brolga-sync.timer 'brolga-gc@*.timer' || true
  fi
}

# Removing the package stops the timers, and leaves them enabled.
resume_timers() {
  for link in /etc/systemd/system/timers.target.wants/brolga-*.timer; do
    if [ -L "$link" ]; then
      systemctl start "${link##*/}" || true
    fi
  done
}

forget_timers() {
  rm -f /etc/systemd/system/timers.target.wants/brolga-sync.timer \
    /etc/systemd/system/timers.target.wants/brolga-gc@*.timer
}

# AppArmor 3 restricts no user namespaces, and its service would fail on the rule that allows them.
load_profile() {
  if apparmor_parser --skip-kernel-load --skip-cache "$shipped_profile" >/dev/null 2>&1; then
    install -m 644 "$shipped_profile" "$profile"
    if aa-enabled --quiet 2>/dev/null; then
      apparmor_parser --replace "$profile" ||
        echo "warning: cannot load $profile; \"brolga doctor\" shows whether it is needed" >&2
    fi
  fi
}

unload_profile() {
  if [ -e "$profile" ]; then
    apparmor_parser --remove "$profile" >/dev/null 2>&1 || true
    rm -f "$profile"
  fi
}

set_up() {
  load_profile
  edit_plugstack "^$mark" "s,^$mark,,"
  if command -v systemd-tmpfiles >/dev/null; then
    systemd-tmpfiles --create brolga.conf || true
  fi
  if has_systemd; then
    systemctl daemon-reload || true
    resume_timers
  fi
  if [ -e /etc/slurm/plugstack.conf.d/brolga.conf ] &&
    ! grep -Eqs '^[^#]*(plugstack\.conf\.d|spank_brolga)' /etc/slurm/plugstack.conf; then
    echo "To load Brolga, add this line to Slurm's plugstack.conf:"
    echo "  include /etc/slurm/plugstack.conf.d/*.conf"
  fi
}
