// Runs the cases of a C++ program, with the options and the output of harness.py.
#pragma once
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string>
#include <vector>

using Results = std::vector<float *>;  // on the host or the device; the first value of each is compared
using Form = std::function<Results()>;
struct Forms {
    Form slow, fixed;
};
struct Case {
    std::string name, rules;  // the rules as JSON
    bool racy;
    Forms (*build)();
};
inline std::vector<Case> cases;

#define CASE(name, racy, ...)                                                                     \
    static Forms name();                                                                          \
    static int name##_added = (cases.push_back({#name, "[" #__VA_ARGS__ "]", racy, name}), 0);    \
    static Forms name()

inline double now_ms() {
    return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

// Stands for host work of a steady length.
inline void spin(double ms) {
    for (double end = now_ms() + ms; now_ms() < end;) {
    }
}

// Copies the results, and spoils them, so that a form which shares their buffers must write them itself.
inline std::vector<float> taken(const Results &results) {
    std::vector<float> values(results.size());
    const float spoiled = -1;
    cudaDeviceSynchronize();
    for (size_t i = 0; i < results.size(); i++) {
        cudaMemcpy(&values[i], results[i], sizeof(float), cudaMemcpyDefault);
        cudaMemcpy(results[i], &spoiled, sizeof(float), cudaMemcpyDefault);
    }
    cudaDeviceSynchronize();
    return values;
}

inline double median_ms(const Form &form, const std::string &range, int steps = 5, int warm_up = 2) {
    std::vector<double> times;
    for (int step = -warm_up; step < steps; step++) {
        double start = now_ms();
        nvtxRangePushA(step < 0 ? "warmup" : range.c_str());
        form();
        cudaDeviceSynchronize();  // overlapcheck: ignore
        nvtxRangePop();
        if (step >= 0) times.push_back(now_ms() - start);
    }
    std::sort(times.begin(), times.end());
    return times[times.size() / 2];
}

// Under prove.py: says that this program has come to a stage, and waits for a lock. Returns the lock, or -1.
inline int reach(const char *stage, const char *lock_name, int mode) {
    const char *folder = getenv("FIXES_TURNS");
    if (!folder) return -1;
    close(creat((std::string(folder) + "/" + stage + "-" + std::to_string(getpid())).c_str(), 0644));
    int lock = open((std::string(folder) + "/" + lock_name).c_str(), O_RDONLY);
    flock(lock, mode);
    return lock;
}

inline int run_cases(int argc, char **argv) {
    std::string form;
    std::vector<std::string> names;
    bool only_racy = false, failed = false;
    for (int i = 1; i < argc; i++) {
        std::string word = argv[i];
        if (word == "--form" && i + 1 < argc) form = argv[++i];
        else if (word == "--racy") only_racy = true;
        else names.push_back(word);
    }
    struct Run {
        Case of;
        Forms forms;
        std::string failure;
    };
    std::vector<Run> runs;
    for (const Case &each : cases) {
        if (!names.empty() && !std::count(names.begin(), names.end(), each.name)) continue;
        if ((each.racy && form.empty()) || (only_racy && !each.racy)) continue;
        Run run = {each, each.build(), ""};
        cudaDeviceSynchronize();
        if (!form.empty()) {
            median_ms(form == "slow" ? run.forms.slow : run.forms.fixed, each.name, 1, 1);
        } else if (auto slow = taken(run.forms.slow()); slow != taken(run.forms.fixed())) {
            run.failure = "the results differ";
        }
        if (cudaError_t error = cudaGetLastError()) run.failure = cudaGetErrorName(error);
        runs.push_back(run);
    }
    int turn = reach("ready", "turn", LOCK_EX);
    for (const Run &run : runs) {
        printf("{\"case\": \"%s\", \"rules\": %s", run.of.name.c_str(), run.of.rules.c_str());
        if (!run.failure.empty()) {
            printf(", \"failure\": \"%s\"", run.failure.c_str());
            failed = true;
        } else if (form.empty()) {
            printf(", \"slow_ms\": %.4f", median_ms(run.forms.slow, run.of.name));
            printf(", \"fixed_ms\": %.4f", median_ms(run.forms.fixed, run.of.name + " fixed"));
        }
        puts("}");
    }
    fflush(stdout);
    close(turn);
    reach("done", "leave", LOCK_SH);
    return failed;
}
