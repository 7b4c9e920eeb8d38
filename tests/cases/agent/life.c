/* What a program sees of the agent's start and of its death. */
#include "rdma_cm/cm.h"

static volatile sig_atomic_t children_ended;

static void count_child(int signal)
{
	children_ended += signal == SIGCHLD;
}

static pid_t agent_pid(void)
{
	FILE *status = MAKE(popen("ferroce status", "r"));
	pid_t pid = 0;

	if (fscanf(status, "Agent: pid %d", &pid) != 1)
		pid = 0;
	pclose(status);
	return pid;
}

static void kill_agent(void)
{
	pid_t pid = agent_pid();

	CHECK(pid > 0 && !kill(pid, SIGKILL), "no agent to kill");
}

/* This comes first: no agent may run yet. */
static void starting_it_shows_no_child_and_holds_no_descriptor(void)
{
	int pipe_ends[2];

	CHECK(!agent_pid(), "an agent runs already");
	CM(pipe(pipe_ends));
	signal(SIGCHLD, count_child);
	open_device();
	close(pipe_ends[1]);
	CHECK(readable(pipe_ends[0], patience()), "the agent holds our pipe open");
	REFUSED(waitpid(-1, NULL, WNOHANG | __WALL), ECHILD);
	CHECK(!children_ended, "SIGCHLD came");
	pid_t pid = agent_pid();

	CHECK(pid > 0 && getsid(pid) != getsid(0), "the agent is in our session");
}

static void its_death_is_fatal_and_flushes(void)
{
	struct rdma_cm_id *listener = listen_at(own_ip(), 0, RDMA_PS_TCP);
	struct rdma_cm_id *client = routed_to(own_ip(), port_of(listener), RDMA_PS_TCP);
	struct rdma_cm_id *server = establish(client, listener);
	struct ibv_async_event event;

	expect_delivery(client, server);
	CM(rdma_post_recvv(server, (void *)7, NULL, 0));
	kill_agent();
	do {
		CHECK(readable(client->verbs->async_fd, patience()), "no IBV_EVENT_DEVICE_FATAL");
		CM(ibv_get_async_event(client->verbs, &event));
		ibv_ack_async_event(&event);
	} while (event.event_type != IBV_EVENT_DEVICE_FATAL);
	expect_status(server->qp->recv_cq, 7, IBV_WC_WR_FLUSH_ERR);
	EXPECT(client->channel, DEVICE_REMOVAL);
	discard(client);
	discard(server);
	discard(listener);
}

static void the_next_program_starts_afresh(void)
{
	struct rdma_cm_id *listener = listen_at(own_ip(), 0, RDMA_PS_TCP);
	struct rdma_cm_id *client = routed_to(own_ip(), port_of(listener), RDMA_PS_TCP);

	expect_delivery(client, establish(client, listener));
}

static const struct test_case cases[] = {
	CASE(starting_it_shows_no_child_and_holds_no_descriptor),
	CASE(its_death_is_fatal_and_flushes),
	CASE(the_next_program_starts_afresh),
};

int main(int argc, char **argv)
{
	return run_cases(cases, COUNT(cases), argc, argv);
}
