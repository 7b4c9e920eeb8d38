/* One XRC_RECV QP a side, which feeds SRQs in several processes from the other side's sender. */
#include "features/xrc.h"
#include "meeting.h"

static void receiver_feeds_several_processes(void)
{
	new_domain_file();

	struct peer owners[OWNERS] = { spawn(own_an_inbox), spawn(own_an_inbox), spawn(own_an_inbox) };
	uint32_t numbers[OWNERS];

	meet();

	struct end sender = make_sender(14), receiver = make_receiver(open_domain());

	connect_end(&sender, swap(receiver.qp->qp_num));
	connect_end(&receiver, swap(sender.qp->qp_num));
	for (size_t i = 0; i < OWNERS; i++) {
		tell(owners[i].fd, receiver.qp->qp_num);
		numbers[i] = swap(hear(owners[i].fd));
	}
	/* The owners' handles keep it alive. */
	MUST(ibv_destroy_qp(receiver.qp));
	feed_owners(&sender, owners, numbers);
	swap(0);
	dismiss_owners(owners);
}

static const struct test_case cases[] = {
	LONG_CASE(receiver_feeds_several_processes),
};

int main(int argc, char **argv)
{
	listen_if_server();
	return run_cases(cases, COUNT(cases), argc, argv);
}
