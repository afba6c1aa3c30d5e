// A pool of threads that share one kernel's tasks with the thread that launched it.
//
// The launcher opens a job, works on it, closes it, and then waits only for the workers that joined in time. A worker
// that wakes late, or never starts, therefore costs nothing but its help.
//
// A long kernel is launched from a thread of its own, so that Python can hear Ctrl-C meanwhile. A signal then makes
// its threads jump out of it, which is safe since a kernel takes no lock and allocates nothing.

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

enum {
    CACHE_LINE = 64,
    SPINS = 4096,             // about 100 microseconds: longer than Python takes between two launches
    KEPT_SCRATCH = 32 << 20,  // a thread keeps this much scratch for its next kernel, and frees more
    STACK_BYTES = 8 << 20,
    MOST_THREADS = 1024,
    STOP_SIGNAL = SIGURG,  // ignored by default, so one that comes late does no harm
    POLL_NANOSECONDS = 20 * 1000 * 1000,
};

union argument;

struct kernel {
    void (*run)(const union argument* arguments, long first, long last, char* scratch);
    long tasks;
    long scratch_bytes;
    long threads;
};

struct job {
    const struct kernel* kernel;
    const union argument* arguments;
    const atomic_int* stop;  // NULL if it cannot be stopped
};

static struct pool {
    atomic_int busy;  // whoever sets it owns `workers` and `job`
    atomic_long workers;
    struct job job;
    _Alignas(CACHE_LINE) atomic_ulong phase;  // odd while a job is open
    _Alignas(CACHE_LINE) atomic_long next_task;
    _Alignas(CACHE_LINE) atomic_long joined;
    atomic_long sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t threads[MOST_THREADS];
} pool;

struct scratch {
    long capacity;
    _Alignas(CACHE_LINE) char bytes[];
};

struct escape {
    const atomic_int* stop;
    sigjmp_buf place;
};

static pthread_key_t own_scratch, own_escape;

// The calling thread's scratch, grown to `bytes`; NULL if there is no memory for it.
static struct scratch* take_scratch(long bytes) {
    struct scratch* scratch = pthread_getspecific(own_scratch);
    if (scratch && scratch->capacity >= bytes) return scratch;
    free(scratch);
    scratch = aligned_alloc(CACHE_LINE, sizeof *scratch + (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE);
    if (scratch) scratch->capacity = bytes;
    pthread_setspecific(own_scratch, scratch);
    return scratch;
}

static void return_scratch(struct scratch* scratch) {
    if (scratch->capacity <= KEPT_SCRATCH) return;
    pthread_setspecific(own_scratch, NULL);
    free(scratch);
}

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

// A thread's floating-point mode is its own, and other libraries change it: PyTorch can flush subnormals to zero.
// Kernels run in the standard mode on every thread. Only a thread that is in another pays for more than a look.
#if defined(__x86_64__)
enum { STANDARD_MODE = 0x1f80, EXCEPTION_FLAGS = 0x3f };
static unsigned long get_mode(void) { return __builtin_ia32_stmxcsr() & ~EXCEPTION_FLAGS; }
static void set_mode(unsigned long mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
enum { STANDARD_MODE = 0 };
static unsigned long get_mode(void) {
    unsigned long mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static void set_mode(unsigned long mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
enum { STANDARD_MODE = FE_TONEAREST };
static unsigned long get_mode(void) { return fegetround(); }
static void set_mode(unsigned long mode) { fesetround(mode); }
#endif

static void run_in_this_mode(const struct job* job, long first, long last, char* scratch) {
    if (!job->stop) {
        job->kernel->run(job->arguments, first, last, scratch);
        return;
    }
    struct escape escape = {.stop = job->stop};
    if (sigsetjmp(escape.place, 0) == 0) {
        pthread_setspecific(own_escape, &escape);
        if (!*job->stop) job->kernel->run(job->arguments, first, last, scratch);
    }
    pthread_setspecific(own_escape, NULL);
}

static void run_range(const struct job* job, long first, long last, char* scratch) {
    const unsigned long mode = get_mode();
    if (mode != STANDARD_MODE) set_mode(STANDARD_MODE);
    run_in_this_mode(job, first, last, scratch);
    if (mode != STANDARD_MODE) set_mode(mode);
}

// Claim runs of tasks until none is left. The runs shrink, so that the threads finish together.
static void run_tasks(char* scratch) {
    const struct job job = pool.job;
    const long tasks = job.kernel->tasks;
    long first = pool.next_task;
    while (first < tasks) {
        const long last = first + 1 + (tasks - first - 1) / (2 * job.kernel->threads);
        if (atomic_compare_exchange_weak(&pool.next_task, &first, last)) {
            run_range(&job, first, last, scratch);
            first = pool.next_task;
        }
    }
}

static unsigned long await_change(unsigned long seen) {
    for (int spin = 0; spin < SPINS && pool.phase == seen; spin++) relax();
    if (pool.phase == seen) {
        pthread_mutex_lock(&pool.lock);
        pool.sleepers++;
        while (pool.phase == seen) pthread_cond_wait(&pool.wake, &pool.lock);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.lock);
    }
    return pool.phase;
}

static void* worker(void* unused) {
    for (unsigned long phase = 0;;) {
        phase = await_change(phase);
        if (phase % 2 == 0) continue;
        pool.joined++;
        // If the job is still open now, its launcher will see the count above and wait.
        struct scratch* scratch = pool.phase == phase ? take_scratch(pool.job.kernel->scratch_bytes) : NULL;
        if (scratch) run_tasks(scratch->bytes);
        pool.joined--;
        if (scratch) return_scratch(scratch);
    }
    return unused;
}

static void start_workers(long wanted) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (pool.workers < wanted && !pthread_create(&pool.threads[pool.workers], &attributes, worker, NULL))
        pool.workers++;
    pthread_attr_destroy(&attributes);
}

static void wake_workers(long wanted) {
    pthread_mutex_lock(&pool.lock);
    const long sleepers = pool.sleepers;
    pthread_mutex_unlock(&pool.lock);
    if (wanted >= pool.workers) {
        pthread_cond_broadcast(&pool.wake);
    } else {
        for (long awake = pool.workers - sleepers; awake < wanted; awake++) pthread_cond_signal(&pool.wake);
    }
}

static void share(struct job job, long helpers, char* scratch) {
    if (pool.workers < helpers) start_workers(helpers);
    pool.job = job;
    pool.next_task = 0;
    pool.phase++;
    if (pool.sleepers) wake_workers(helpers);
    run_tasks(scratch);
    pool.phase++;
    for (long spin = 0; pool.joined; spin++) spin < SPINS ? relax() : (void)sched_yield();
}

static int run_job(struct job job) {
    const struct kernel* kernel = job.kernel;
    if (kernel->tasks == 0) return 0;
    struct scratch* scratch = take_scratch(kernel->scratch_bytes);
    if (!scratch) return 1;
    const long helpers = (kernel->tasks < kernel->threads ? kernel->tasks : kernel->threads) - 1;
    if (helpers > 0 && !atomic_exchange(&pool.busy, 1)) {
        share(job, helpers, scratch->bytes);
        pool.busy = 0;
    } else {
        run_range(&job, 0, kernel->tasks, scratch->bytes);
    }
    return_scratch(scratch);
    return 0;
}

// Run every task of a kernel. Returns 0, or 1 if there is no memory for its scratch.
int tensorc_launch(const struct kernel* kernel, const union argument* arguments) {
    return run_job((struct job){kernel, arguments, NULL});
}

// A launch in a thread of its own. Its caller provides this memory, as zeros.
struct background {
    struct job job;
    atomic_int stop, done;
    int started, failed;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t ended;
};

const long tensorc_background_bytes = sizeof(struct background);

static void* run_in_background(void* given) {
    struct background* launch = given;
    launch->failed = run_job(launch->job);
    pthread_mutex_lock(&launch->lock);
    launch->done = 1;
    pthread_mutex_unlock(&launch->lock);
    pthread_cond_signal(&launch->ended);
    return NULL;
}

void tensorc_start(struct background* launch, const struct kernel* kernel, const union argument* arguments) {
    *launch = (struct background){
        .job = {kernel, arguments, &launch->stop}, .lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER};
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    launch->started = !pthread_create(&launch->thread, &attributes, run_in_background, launch);
    pthread_attr_destroy(&attributes);
    if (!launch->started) run_in_background(launch);
}

// Wait a moment, and return whether it is done.
int tensorc_wait(struct background* launch) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += POLL_NANOSECONDS;
    until.tv_sec += until.tv_nsec / 1000000000;
    until.tv_nsec %= 1000000000;
    pthread_mutex_lock(&launch->lock);
    if (!launch->done) pthread_cond_timedwait(&launch->ended, &launch->lock, &until);
    pthread_mutex_unlock(&launch->lock);
    return launch->done;
}

static void leave_kernel(int signal) {
    (void)signal;
    struct escape* escape = pthread_getspecific(own_escape);
    if (escape && *escape->stop) siglongjmp(escape->place, 1);
}

static void stop(struct background* launch) {
    struct sigaction ours = {.sa_handler = leave_kernel, .sa_flags = SA_NODEFER | SA_RESTART}, theirs;
    sigaction(STOP_SIGNAL, &ours, &theirs);
    launch->stop = 1;
    do {
        pthread_kill(launch->thread, STOP_SIGNAL);
        for (long each = 0; each < pool.workers; each++) pthread_kill(pool.threads[each], STOP_SIGNAL);
    } while (!tensorc_wait(launch));
    sigaction(STOP_SIGNAL, &theirs, NULL);
}

// Stop it if it is not done. From here on no thread touches its memory. Returns what `tensorc_launch` would.
int tensorc_end(struct background* launch) {
    if (launch->started) {
        if (!launch->done) stop(launch);
        pthread_join(launch->thread, NULL);
    }
    return launch->failed;
}

// A forked child has none of its parent's threads, so it starts afresh.
static void reset(void) {
    pool = (struct pool){.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void initialise(void) {
    reset();
    pthread_key_create(&own_scratch, free);
    pthread_key_create(&own_escape, NULL);
    pthread_atfork(NULL, NULL, reset);
}
