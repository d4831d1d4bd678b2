#include "join/fake_root.hpp"

#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/error.hpp"

namespace brolga::join {

namespace {

#if defined(__x86_64__)
constexpr uint32_t architecture = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__)
constexpr uint32_t architecture = AUDIT_ARCH_AARCH64;
#elif defined(__powerpc64__)
constexpr uint32_t architecture = AUDIT_ARCH_PPC64LE;
#endif

using Program = std::vector<sock_filter>;

constexpr sock_filter let_through = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
/// An errno of 0 is success.
constexpr sock_filter pretend = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO);

sock_filter load(uint32_t offset) {
    return BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset);
}

sock_filter skip(uint32_t value, uint8_t if_equal, uint8_t otherwise) {
    return BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, if_equal, otherwise);
}

/// Adds `rule`, which must end in a verdict, for one system call.
void add(Program& program, uint32_t call, const Program& rule) {
    program.push_back(skip(call, 0, rule.size()));
    program.insert(program.end(), rule.begin(), rule.end());
}

/// A chown that names only root, or nobody, is real, and so still fails for a missing file.
Program chown_rule(uint32_t owner_argument) {
    Program rule;
    for (const uint32_t argument : {owner_argument, owner_argument + 1}) {
        rule.insert(rule.end(), {load(offsetof(seccomp_data, args) + argument * sizeof(uint64_t)),
                                 skip(0, 2, 0), skip(UINT32_MAX, 1, 0), pretend});
    }
    rule.push_back(let_through);
    return rule;
}

}  // namespace

void fake_root_calls() {
    Program program{load(offsetof(seccomp_data, arch)), skip(architecture, 1, 0), let_through,
                    load(offsetof(seccomp_data, nr))};
    for (const uint32_t call : {SYS_setuid, SYS_setgid, SYS_setreuid, SYS_setregid, SYS_setresuid,
                                SYS_setresgid, SYS_setgroups}) {
        add(program, call, {pretend});
    }
#ifdef SYS_chown
    add(program, SYS_chown, chown_rule(1));
    add(program, SYS_lchown, chown_rule(1));
#endif
    add(program, SYS_fchown, chown_rule(1));
    add(program, SYS_fchownat, chown_rule(2));
    program.push_back(let_through);

    const sock_fprog filter{static_cast<unsigned short>(program.size()), program.data()};
    // It is no sandbox, so it need not slow the task with defences against speculation.
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW, &filter) !=
        0) {
        throw SystemError("cannot install the seccomp filter for remapped root");
    }
}

}  // namespace brolga::join
