# Lets Brolga make user namespaces where AppArmor restricts them, as on Ubuntu 24.04. It confines
# nothing. The package replaces this file, so put changes in /etc/apparmor.d/local/brolga.
abi <abi/4.0>,

profile brolga @CMAKE_INSTALL_PREFIX@/{bin/brolga,libexec/brolga/brolga-helper} flags=(unconfined) {
  userns,

  include if exists <local/brolga>
}
