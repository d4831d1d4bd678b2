// Preloaded into nvidia-ctk, this answers for NVML as one GPU would.
#include <string.h>

int nvmlInit_v2(void) {
    return 0;
}
int nvmlShutdown(void) {
    return 0;
}
int nvmlDeviceGetCount_v2(unsigned* count) {
    return !(*count = 1);
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, const char** device) {
    return !(*device = "0");
}
int nvmlDeviceGetHandleByUUID(const char* uuid, const char** device) {
    return !(*device = "0");
}
int nvmlDeviceGetIndex(void* device, unsigned* index) {
    return *index = 0;
}
int nvmlDeviceGetMinorNumber(void* device, unsigned* minor) {
    return *minor = 0;
}
int nvmlDeviceGetMigMode(void* device, unsigned* now, unsigned* next) {
    return *now = *next = 0;
}
int nvmlDeviceIsMigDeviceHandle(void* device, unsigned* is) {
    return *is = 0;
}
int nvmlDeviceGetMaxMigDeviceCount(void* device, unsigned* count) {
    return *count = 0;
}
int nvmlDeviceGetName(void* device, char* name, unsigned size) {
    return !strcpy(name, "H100");
}
int nvmlDeviceGetUUID(void* device, char* uuid, unsigned size) {
    return !strcpy(uuid, "GPU-0");
}
int nvmlDeviceGetPciInfo_v3(void* device, char* info) {
    return !strcpy(info + 36, "00000000:ff:00.0");
}
