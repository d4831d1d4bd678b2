// Squares some numbers on the first GPU. The driver compiles the kernel, so this needs no CUDA
// toolkit, and tries the driver's JIT libraries too.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { threads = 256 };

static const char kernel[] =
    ".version 6.0\n"
    ".target sm_50\n"
    ".address_size 64\n"
    ".visible .entry square(.param .u64 results) {\n"
    "    .reg .u64 %address;\n"
    "    .reg .u32 %index, %value;\n"
    "    ld.param.u64 %address, [results];\n"
    "    cvta.to.global.u64 %address, %address;\n"
    "    mov.u32 %index, %tid.x;\n"
    "    mul.lo.u32 %value, %index, %index;\n"
    "    mad.wide.u32 %address, %index, 4, %address;\n"
    "    st.global.u32 [%address], %value;\n"
    "    ret;\n"
    "}\n";

static void* driver;

static void* loaded(void* found) {
    if (!found) {
        fprintf(stderr, "error: %s\n", dlerror());
        exit(1);
    }
    return found;
}

static void check(const char* function, int status) {
    if (status != 0) {
        const char* text = "unknown error";
        ((int (*)(int, const char**))loaded(dlsym(driver, "cuGetErrorString")))(status, &text);
        fprintf(stderr, "error: %s gave error %d: %s\n", function, status, text ? text : "?");
        exit(1);
    }
}

#define CALL(function, parameters, ...) \
    check(#function, ((int(*) parameters)loaded(dlsym(driver, #function)))(__VA_ARGS__))

int main(void) {
    driver = loaded(dlopen("libcuda.so.1", RTLD_NOW));
    int version = 0, device = 0;
    CALL(cuDriverGetVersion, (int*), &version);
    printf("The driver runs up to CUDA %d.%d.\n", version / 1000, version % 1000 / 10);
    fflush(stdout);

    char name[256];
    void *context = NULL, *module = NULL, *square = NULL;
    CALL(cuInit, (unsigned), 0);
    CALL(cuDeviceGet, (int*, int), &device, 0);
    CALL(cuDeviceGetName, (char*, int, int), name, sizeof name, device);
    CALL(cuDevicePrimaryCtxRetain, (void**, int), &context, device);
    CALL(cuCtxSetCurrent, (void*), context);
    CALL(cuModuleLoadData, (void**, const void*), &module, kernel);
    CALL(cuModuleGetFunction, (void**, void*, const char*), &square, module, "square");

    uint32_t results[threads] = {0};
    uint64_t on_gpu = 0;
    void* arguments[] = {&on_gpu};
    CALL(cuMemAlloc_v2, (uint64_t*, size_t), &on_gpu, sizeof results);
    CALL(cuLaunchKernel, (void*, int, int, int, int, int, int, int, void*, void**, void**), square,
         1, 1, 1, threads, 1, 1, 0, NULL, arguments, NULL);
    CALL(cuMemcpyDtoH_v2, (void*, uint64_t, size_t), results, on_gpu, sizeof results);
    for (uint32_t index = 0; index < threads; ++index) {
        if (results[index] != index * index) {
            fprintf(stderr, "error: the GPU says that %u squared is %u\n", index, results[index]);
            return 1;
        }
    }
    printf("A CUDA kernel ran on %s, and its %d results are right.\n", name, threads);
    return 0;
}
