#include "join/ticket.hpp"

#include <sched.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "join/fake_root.hpp"

namespace brolga::join {

Changes Changes::between(const Variables& before, const Variables& after) {
    Changes changes;
    for (const auto& [name, value] : after) {
        const auto old = before.find(name);
        if (old == before.end() || old->second != value) {
            changes.set[name] = value;
        }
    }
    for (const auto& [name, value] : before) {
        if (!after.contains(name)) {
            changes.unset.push_back(name);
        }
    }
    return changes;
}

void Changes::apply_to(Variables& variables) const {
    for (const std::string& name : unset) {
        variables.erase(name);
    }
    for (const auto& [name, value] : set) {
        variables[name] = value;
    }
}

std::string placeholder(std::string_view name) {
    return "{{brolga-task." + std::string(name) + "}}";
}

Changes changes_for(const Ticket& ticket, const Variables& task) {
    Changes changes = ticket.changes;
    for (const std::string& name : ticket.placeholders) {
        const std::string mark = placeholder(name);
        const std::string own = value_or(task, name);
        for (auto& entry : changes.set) {
            std::string& value = entry.second;
            for (size_t at = 0; (at = value.find(mark, at)) != std::string::npos;
                 at += own.size()) {
                value.replace(at, mark.size(), own);
            }
        }
    }
    return changes;
}

void enter_namespaces(pid_t pid, int others) {
    const Fd process = open_process(pid);
    if (!process || setns(process.get(), CLONE_NEWUSER | CLONE_NEWNS | others) != 0) {
        throw SystemError("cannot enter the container");
    }
}

void enter(const Ticket& ticket) {
    if (ticket.pid != 0) {
        enter_namespaces(ticket.pid, ticket.unshared);
        if (ticket.as_root) {
            fake_root_calls();
        }
    }
    if (!ticket.directory.empty() && chdir(ticket.directory.c_str()) != 0) {
        throw SystemError("cannot enter the working directory " + quote(ticket.directory));
    }
}

}  // namespace brolga::join
