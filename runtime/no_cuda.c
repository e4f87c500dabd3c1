// Stands for the CUDA device in a build that has none.
#include "runtime/device.h"

bool cuda_find_gpu(Failure *failure) {
    return FAIL_AS(failure, AMPC_NO_DEVICE,
                   "this libampc was built without CUDA; rebuild it where a CUDA toolkit, 12.8 or "
                   "newer, is installed");
}

bool cuda_device_open(const DeviceRequest *request, Device **device, Failure *failure) {
    (void)request;
    (void)device;
    return cuda_find_gpu(failure);
}
