/* A mock of the driver's library: a healthy card, and one whose sensors all fail. */
#include <string.h>
#include <unistd.h>

#define SENSOR(card, fill) if ((long)(card) != 1) return 3 /* not supported */; fill; return 0
struct process { unsigned pid; unsigned long long bytes; unsigned gpu, compute; };

int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *card) { *card = index + 1; return 0; }
int nvmlDeviceGetName(void *card, char *name, unsigned room) { strcpy(name, "RTX"); return 0; }
int nvmlDeviceGetMemoryInfo(void *card, unsigned long long *m) { SENSOR(card, m[0] = 800; m[1] = 500; m[2] = 300); }
int nvmlDeviceGetUtilizationRates(void *card, unsigned *rates) { SENSOR(card, *rates = 54); }
int nvmlDeviceGetTemperature(void *card, int which, unsigned *degrees) { SENSOR(card, *degrees = 61); }
int nvmlDeviceGetPowerUsage(void *card, unsigned *milliwatts) { SENSOR(card, *milliwatts = 120500); }
int nvmlDeviceGetEnforcedPowerLimit(void *card, unsigned *milliwatts) { SENSOR(card, *milliwatts = 250000); }

int nvmlDeviceGetComputeRunningProcesses_v3(void *card, unsigned *count, struct process *list) {
  if ((long)card != 1) return 3;
  *count = 2;
  if (!list) return 7; /* insufficient size */
  list[0] = (struct process){getpid() + 1, 100};
  list[1] = (struct process){getpid(), 200};
  return 0;
}
