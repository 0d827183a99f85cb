/* Stands in for libgomp, with one thread. tensorlith uses only zfp's serial mode, and under
 * OMP_PROC_BIND merely loading the real library binds the process to one core. */

void GOMP_parallel(void (*run)(void *), void *data, unsigned threads, unsigned flags)
{
    run(data);
}

int omp_get_max_threads(void)
{
    return 1;
}

int omp_get_num_threads(void)
{
    return 1;
}

int omp_get_thread_num(void)
{
    return 0;
}
