/* The device under test. Part of harness.h. */

static struct {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr attr;
	struct ibv_port_attr port;
	union ibv_gid gid;
	int gid_index;
	struct ibv_global_route route; /* where QPs and AHs lead: at first to the device itself */
} dev;

/* IPv4 is best, and then IPv6 that is not link-local. */
static inline int gid_rank(const union ibv_gid *gid)
{
	const struct in6_addr *address = (const struct in6_addr *)gid->raw;

	if (IN6_IS_ADDR_V4MAPPED(address))
		return 2;
	return !IN6_IS_ADDR_LINKLOCAL(address) && !IN6_IS_ADDR_UNSPECIFIED(address);
}

/* Opens the device, once per process, and picks the first of its best GIDs. */
static inline void open_device(void)
{
	const char *name = getenv("CASE_DEV");
	struct ibv_device **list;

	if (dev.context)
		return;
	list = MAKE(ibv_get_device_list(NULL));
	for (int i = 0; list[i] && !dev.context; i++)
		if (!name || !*name || !strcmp(name, ibv_get_device_name(list[i])))
			dev.context = MAKE(ibv_open_device(list[i]));
	CHECK(dev.context, "no such device");
	ibv_free_device_list(list);
	MUST(ibv_query_device(dev.context, &dev.attr));
	MUST(ibv_query_port(dev.context, PORT, &dev.port));
	dev.pd = MAKE(ibv_alloc_pd(dev.context));
	for (int i = 0, best = 0; i < dev.port.gid_tbl_len && best < 2; i++) {
		int rank = ibv_query_gid(dev.context, PORT, i, &dev.gid) ? 0 : gid_rank(&dev.gid);

		if (rank > best) {
			best = rank;
			dev.gid_index = i;
		}
	}
	MUST(ibv_query_gid(dev.context, PORT, dev.gid_index, &dev.gid));
	dev.route = (struct ibv_global_route){
		.dgid = dev.gid, .sgid_index = dev.gid_index, .hop_limit = 64,
	};
}

static inline struct ibv_ah_attr own_address(void)
{
	return (struct ibv_ah_attr){ .is_global = 1, .port_num = PORT, .grh = dev.route };
}

static inline struct ibv_cq *make_cq(int entries)
{
	open_device();
	return MAKE(ibv_create_cq(dev.context, entries, NULL, NULL, 0));
}

/* Counts asynchronous events of one type about one QP or SRQ, until none has come for a while. */
static inline int count_events(enum ibv_event_type type, void *object, double first_wait)
{
	struct ibv_async_event event;
	int count = 0;

	while (readable(dev.context->async_fd, count ? QUIET_MS / 1e3 : first_wait)) {
		CHECK(!ibv_get_async_event(dev.context, &event), "ibv_get_async_event failed");
		count += event.event_type == type &&
			 (object == event.element.qp || object == event.element.srq);
		ibv_ack_async_event(&event);
	}
	return count;
}

static inline struct ibv_srq *make_srq(struct ibv_srq_attr *actual)
{
	struct ibv_srq_init_attr init = { .attr = { .max_wr = 16, .max_sge = 1 } };
	struct ibv_srq *srq;

	open_device();
	srq = MAKE_OR_SKIP(ibv_create_srq(dev.pd, &init));
	if (actual)
		*actual = init.attr;
	return srq;
}
