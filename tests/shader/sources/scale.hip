struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);

__attribute__((global)) void NAME(float *data, int count) {
  for (int index = __builtin_amdgcn_workitem_id_x(); index < count; index += 64) data[index] *= 3;
}
