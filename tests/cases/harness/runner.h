/* Runs each case in a process of its own. Part of harness.h. */

struct test_case {
	const char *name;
	void (*run)(void);
	int weight; /* its time limit, in units of CASE_SECONDS */
};

#define CASE(function) { #function, function, 1 }
#define LONG_CASE(function) { #function, function, 4 }

static inline bool reap(pid_t pid, int *status, double seconds)
{
	for (double deadline = now() + seconds; now() < deadline; usleep(5000))
		if (waitpid(pid, status, WNOHANG) == pid)
			return true;
	return false;
}

static inline enum verdict run_case(const struct test_case *c)
{
	static const char *const words[] = { [PASSED] = "ok", [FAILED] = "FAIL", [SKIPPED] = "skip" };
	enum verdict verdict = FAILED;
	const char *reason;
	char text[96];
	int status = 0;
	pid_t pid;

	report = mmap(NULL, sizeof(*report), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (report == MAP_FAILED || (pid = fork()) < 0) {
		perror(c->name);
		exit(2);
	}
	if (!pid) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		c->run();
		atomic_compare_exchange_strong(&report->verdict, &(int){ UNDECIDED }, PASSED);
		exit(0);
	}

	bool ended = reap(pid, &status, case_seconds * c->weight);
	enum verdict claimed = report->verdict;

	if (!ended) {
		kill(pid, SIGKILL);
		reap(pid, &status, patience());
	}
	reason = text;
	if (claimed == FAILED || claimed == SKIPPED) {
		verdict = claimed;
		reason = report->reason;
	} else if (!ended) {
		snprintf(text, sizeof(text), "timed out after %g s", case_seconds * c->weight);
	} else if (WIFSIGNALED(status)) {
		snprintf(text, sizeof(text), "killed by signal: %s", strsignal(WTERMSIG(status)));
	} else if (status || claimed != PASSED) {
		snprintf(text, sizeof(text), "exited with status %d", WEXITSTATUS(status));
	} else {
		verdict = PASSED;
		reason = report->notes[0] ? report->notes : "as required";
	}
	printf("%s %s: %s", words[verdict], c->name, reason);
	if (verdict == FAILED && report->step[0])
		printf(" [%s]", report->step);
	printf("\n");
	fflush(stdout);
	munmap(report, sizeof(*report));
	return verdict;
}

static inline int run_cases(const struct test_case *cases, size_t count, int argc, char **argv)
{
	const char *seconds = getenv("CASE_SECONDS"), *except = getenv("CASE_EXCEPT");
	int totals[SKIPPED + 1] = { 0 };

	if (seconds && atof(seconds) > 0)
		case_seconds = atof(seconds);
	for (size_t i = 0; argc == 1 && i < count; i++)
		if (!except || strcmp(except, cases[i].name))
			totals[run_case(&cases[i])]++;
	for (int arg = 1; arg < argc; arg++) {
		size_t i = 0;

		while (i < count && strcmp(cases[i].name, argv[arg]))
			i++;
		if (i == count) {
			printf("FAIL %s: no such case\n", argv[arg]);
			fflush(stdout);
		}
		totals[i < count ? run_case(&cases[i]) : FAILED]++;
	}
	printf("%d passed, %d failed, %d skipped\n", totals[PASSED], totals[FAILED], totals[SKIPPED]);
	return totals[FAILED] != 0;
}
