#include "runtime/jobs/running_containers.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/text.hpp"
#include "runtime/common/request.hpp"
#include "runtime/jobs/discovery.hpp"

namespace brolga::runtime {

namespace {

using namespace std::chrono_literals;

/// Marks our lines among whatever a site's task prolog prints.
constexpr std::string_view listing_mark = "brolga-container";
constexpr size_t jobs_at_once = 16;

struct Query {
    RunningJob job;
    Fd output;
    Process srun;
};

void collect(Query& query, Deadline deadline, std::vector<RunningContainer>& containers) {
    const auto status = query.srun.wait(deadline);
    const std::string text = read_tail(query.output.get(), 64 << 20);
    if (status != 0) {
        log::warn(fmt::format("cannot look into job {}: {}", query.job.name,
                              status ? trim(text) : "Slurm did not answer in time"));
    }
    for (const std::string& line : split(text, '\n')) {
        const std::vector<std::string> fields = split(line, '\t', true);
        if (fields.size() == 6 && fields[0] == listing_mark) {
            const bool named = fields[2] == named_kind;
            containers.push_back({query.job, fields[1], named ? "" : fields[3],
                                  named ? fields[3] : "", fields[4], fields[5]});
        }
    }
}

}  // namespace

std::vector<RunningContainer> running_containers(const RunningJobs& jobs) {
    std::vector<RunningContainer> containers;
    for (auto next = jobs.begin(); next != jobs.end();) {
        std::vector<Query> queries;
        for (; next != jobs.end() && queries.size() < jobs_at_once; ++next) {
            const RunningJob& job = next->second;
            Fd output = make_memory_file();
            Command command = helper_step(job, on_every_node(job.nodes, "brolga-ps"),
                                          {"list", std::to_string(job.id)});
            command.fds = {{1, output.get()}, {2, output.get()}};
            Process srun = spawn(command);
            queries.push_back({job, std::move(output), std::move(srun)});
        }
        const Deadline deadline = Deadline::after(slurm_timeout);
        for (Query& query : queries) {
            collect(query, deadline, containers);
        }
    }
    std::stable_sort(containers.begin(), containers.end(), [](const auto& a, const auto& b) {
        return std::tie(a.job.id, a.node) < std::tie(b.job.id, b.node);
    });
    return containers;
}

RunningContainer choose_container(uint32_t job, const std::string& node, const std::string& label) {
    for (const RunningContainer& each : running_containers(own_running_jobs(job))) {
        if ((node.empty() || each.node == node) &&
            (label.empty() || each.name == label || each.step == label)) {
            return each;
        }
    }
    throw Error(fmt::format("job {} has no running container{}{}", job,
                            label.empty() ? "" : " " + quote(label),
                            node.empty() ? "" : " on " + quote(node)),
                "\"brolga ps\" lists your containers");
}

int execute_beside(const RunningContainer& container, const std::string& verb,
                   const std::vector<std::string>& arguments, bool terminal) {
    std::vector<std::string> options{"--nodes=1", "--ntasks=1", "--whole",
                                     "--nodelist=" + container.node, "--job-name=brolga-" + verb};
    if (terminal) {
        options.emplace_back("--pty");
    }
    std::vector<std::string> words{verb, std::to_string(container.job.id),
                                   container.name.empty() ? step_kind : named_kind,
                                   container.name + container.step};
    // Marked, as srun would take a lone ":" for the start of another component.
    for (const std::string& argument : arguments) {
        words.push_back("=" + argument);
    }
    const Command command = helper_step(container.job, options, words);
    return execute(command.argv, command.env);
}

void print_local_containers(uint32_t job) {
    const std::string node = join::node_name(current_variables());
    for (const Advert& advert : adverts(job)) {
        const Fd connection = advert.kind != holder_kind ? connect_to_own(advert) : Fd();
        if (!connection) {
            continue;
        }
        Container container;
        std::string label = advert.label;
        try {
            container = read_description(connection.get(), Deadline::after(1s)).value_or(container);
            if (advert.kind == named_kind && !container.request.empty()) {
                label = decode_request(container.request).name;
            }
        } catch (const join::OtherRelease&) {
            container.image.name = "(started by another release of Brolga)";
        } catch (const Error&) {
            continue;  // It has just failed to start.
        }
        std::string& image = container.image.name;
        std::replace_if(
            image.begin(), image.end(), [](unsigned char c) { return c < ' '; }, '?');
        fmt::print("{}\t{}\t{}\t{}\t{}\t{}\n", listing_mark, node, advert.kind, label, image,
                   container.image.digest);
    }
}

Container local_container(uint32_t job, const std::string& kind, const std::string& label) {
    const Fd connection = connect_to_own(job, kind, label);
    auto container =
        connection ? read_description(connection.get(), Deadline::after(1h)) : std::nullopt;
    if (!container) {
        throw Error(fmt::format("the container {} of job {} has stopped", quote(label), job));
    }
    return std::move(*container);
}

}  // namespace brolga::runtime
