/* Prints how many Intel PT packets libipt finds in a file, PAD aside.
 * Takes the options in libipt.args, then the file. Fails on any decoding error. */
#include <intel-pt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint8_t trace[16 << 20];

static int set_option(struct pt_config *config, const char *name, const char *value)
{
	struct pt_cpu *cpu = &config->cpu;

	if (!strcmp(name, "--cpu")) {
		if (sscanf(value, "%hu/%hhu/%hhu", &cpu->family, &cpu->model, &cpu->stepping) != 3)
			return strcmp(value, "none");
		cpu->vendor = pcv_intel;
		return pt_cpu_errata(&config->errata, cpu);
	}
	if (!strcmp(name, "--mtc-freq"))
		config->mtc_freq = atoi(value);
	else if (!strcmp(name, "--nom-freq"))
		config->nom_freq = atoi(value);
	else if (!strcmp(name, "--cpuid-0x15.eax"))
		config->cpuid_0x15_eax = atoi(value);
	else if (!strcmp(name, "--cpuid-0x15.ebx"))
		config->cpuid_0x15_ebx = atoi(value);
	else
		return -1;
	return 0;
}

int main(int argc, char **argv)
{
	FILE *file = fopen(argv[argc - 1], "rb");
	struct pt_packet_decoder *decoder;
	struct pt_packet packet;
	struct pt_config config;
	long packets = 0;
	int status;

	pt_config_init(&config);
	for (int i = 1; i + 2 < argc; i += 2)
		if (set_option(&config, argv[i], argv[i + 1]))
			return 2;
	if (!file)
		return 2;
	config.begin = trace;
	config.end = trace + fread(trace, 1, sizeof(trace), file);
	decoder = pt_pkt_alloc_decoder(&config);

	status = pt_pkt_sync_forward(decoder);
	while (status >= 0 && (status = pt_pkt_next(decoder, &packet, sizeof(packet))) >= 0)
		packets += packet.type != ppt_pad;
	if (status != -pte_eos) {
		fprintf(stderr, "%s\n", pt_errstr(pt_errcode(status)));
		return 1;
	}
	printf("%ld\n", packets);
	return 0;
}
