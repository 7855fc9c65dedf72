-- One process in rocpd 3.0.0, from the documented tables and not from rbolt's writer. Tables that
-- hold nothing here are left out. `$` stands for the suffix of the table names.
-- The keys of the process and the thread differ from their ids in the operating system on purpose.

CREATE TABLE rocpd_metadata$ (id INTEGER PRIMARY KEY, tag TEXT NOT NULL, value TEXT NOT NULL);
INSERT INTO rocpd_metadata$ (tag, value) VALUES ('schema_version', '3'), ('uuid', '$'), ('guid', 'GUID');

CREATE TABLE rocpd_string$ (COMMON, string TEXT NOT NULL UNIQUE);
INSERT INTO rocpd_string$ (id, string) VALUES (5, ''), (6, 'KERNEL_DISPATCH'), (7, 'SPM'), (8, 'renamed');

CREATE TABLE rocpd_info_node$ (COMMON, hash BIGINT NOT NULL, machine_id TEXT NOT NULL,
    system_name TEXT, hostname TEXT, "release" TEXT, version TEXT, hardware_name TEXT, domain_name TEXT);
INSERT INTO rocpd_info_node$ (id, hash, machine_id, hostname) VALUES (1, 1, 'm', 'host');

CREATE TABLE rocpd_info_process$ (COMMON, nid INTEGER NOT NULL, ppid INTEGER, pid INTEGER NOT NULL,
    init BIGINT, fini BIGINT, start BIGINT, "end" BIGINT, command TEXT,
    environment JSONB NOT NULL DEFAULT '{}', EXTDATA);
INSERT INTO rocpd_info_process$ (id, nid, pid, command, environment)
VALUES (1, 1, 4242, './app', '{"TOKEN": "do-not-show"}');

CREATE TABLE rocpd_info_thread$ (COMMON, nid INTEGER NOT NULL, ppid INTEGER, pid INTEGER NOT NULL,
    tid INTEGER NOT NULL, name TEXT, start BIGINT, "end" BIGINT, EXTDATA);
INSERT INTO rocpd_info_thread$ (id, nid, pid, tid) VALUES (1, 1, 1, 4243);

CREATE TABLE rocpd_info_agent$ (COMMON, OWNER, type TEXT, absolute_index INTEGER,
    logical_index INTEGER, type_index INTEGER, uuid INTEGER, name TEXT, model_name TEXT,
    vendor_name TEXT, product_name TEXT, user_name TEXT, EXTDATA);
INSERT INTO rocpd_info_agent$ (id, nid, pid, type, absolute_index, logical_index, type_index, name)
VALUES (0, 1, 1, 'CPU', 0, 0, 0, 'EPYC'), (2, 1, 1, 'GPU', 2, 1, 0, 'gfx1201'), (3, 1, 1, 'GPU', 3, 2, 1, 'gfx1201');

CREATE TABLE rocpd_info_queue$ (COMMON, OWNER, name TEXT, EXTDATA);
INSERT INTO rocpd_info_queue$ (id, nid, pid, name) VALUES (1, 1, 1, 'Queue 1'), (2, 1, 1, 'Queue 2');

CREATE TABLE rocpd_info_stream$ (COMMON, OWNER, name TEXT, EXTDATA);
INSERT INTO rocpd_info_stream$ (id, nid, pid, name) VALUES (0, 1, 1, 'Default Stream');

CREATE TABLE rocpd_info_pmc$ (COMMON, OWNER, agent_id INTEGER, target_arch TEXT, event_code INT,
    instance_id INTEGER, name TEXT NOT NULL, symbol TEXT NOT NULL, description TEXT,
    long_description TEXT DEFAULT '', component TEXT, units TEXT DEFAULT '', value_type TEXT,
    block TEXT, expression TEXT, is_constant INTEGER, is_derived INTEGER, EXTDATA);
INSERT INTO rocpd_info_pmc$ (id, nid, pid, agent_id, name, symbol, description)
VALUES (10, 1, 1, 2, 'SQ_WAVES', 'SQ_WAVES', 'Waves sent'), (11, 1, 1, 2, 'TCC_HIT', 'TCC_HIT', 'Hits');

CREATE TABLE rocpd_info_code_object$ (COMMON, OWNER, agent_id INTEGER, uri TEXT, load_base BIGINT,
    load_size BIGINT, load_delta BIGINT, storage_type TEXT, EXTDATA);
INSERT INTO rocpd_info_code_object$ (id, nid, pid, agent_id, uri, load_base, load_size, load_delta)
VALUES (1, 1, 1, 2, 'file:///app#offset=4096&size=8064', 65536, 16384, 65536);

CREATE TABLE rocpd_info_kernel_symbol$ (COMMON, OWNER, code_object_id INTEGER NOT NULL,
    kernel_name TEXT, display_name TEXT, kernel_object INTEGER, kernarg_segment_size INTEGER,
    kernarg_segment_alignment INTEGER, group_segment_size INTEGER, private_segment_size INTEGER,
    sgpr_count INTEGER, arch_vgpr_count INTEGER, accum_vgpr_count INTEGER, EXTDATA);
INSERT INTO rocpd_info_kernel_symbol$ (id, nid, pid, code_object_id, kernel_name, display_name, arch_vgpr_count)
VALUES (7, 1, 1, 1, '_Z4copyPfi.kd', 'copy(float*, int)', 12);

CREATE TABLE rocpd_track$ (COMMON, nid INTEGER NOT NULL, pid INTEGER, tid INTEGER, name_id INTEGER, EXTDATA);

CREATE TABLE rocpd_event$ (COMMON, category_id INTEGER, stack_id INTEGER, parent_stack_id INTEGER,
    correlation_id INTEGER, call_stack JSONB NOT NULL DEFAULT '{}', line_info JSONB NOT NULL DEFAULT '{}', EXTDATA);
INSERT INTO rocpd_event$ (id, category_id, stack_id, parent_stack_id, correlation_id)
VALUES (20, 6, 901, 901, 0), (21, 6, 77, 77, 0), (30, 6, 902, 902, 0);

CREATE TABLE rocpd_region$ (COMMON, OWNER, tid INTEGER NOT NULL, start BIGINT NOT NULL,
    "end" BIGINT NOT NULL, name_id INTEGER NOT NULL, event_id INTEGER, EXTDATA);
INSERT INTO rocpd_region$ (nid, pid, tid, start, "end", name_id, event_id) VALUES (1, 1, 1, 1, 2, 8, 21);

CREATE TABLE rocpd_sample$ (COMMON, track_id INTEGER NOT NULL, timestamp BIGINT NOT NULL, event_id INTEGER, EXTDATA);

CREATE TABLE rocpd_kernel_dispatch$ (COMMON, OWNER, tid INTEGER, agent_id INTEGER NOT NULL,
    kernel_id INTEGER NOT NULL, dispatch_id INTEGER NOT NULL, queue_id INTEGER NOT NULL,
    stream_id INTEGER NOT NULL, start BIGINT NOT NULL, "end" BIGINT NOT NULL,
    private_segment_size INTEGER, group_segment_size INTEGER, workgroup_size_x INTEGER NOT NULL,
    workgroup_size_y INTEGER NOT NULL, workgroup_size_z INTEGER NOT NULL, grid_size_x INTEGER NOT NULL,
    grid_size_y INTEGER NOT NULL, grid_size_z INTEGER NOT NULL, region_name_id INTEGER, event_id INTEGER, EXTDATA);
INSERT INTO rocpd_kernel_dispatch$ VALUES
    (1, 'GUID', 1, 1, 1, 2, 7, 1, 1, 0, 9007199254740993, 9007199254741993, 0, 512, 64, 2, 1, 640, 4, 1, 5, 20, '{}'),
    (2, 'GUID', 1, 1, 1, 3, 7, 2, 2, 0, 9007199254742001, 9007199254742501, 0, 512, 64, 2, 1, 640, 4, 1, 8, 30, '{}');

-- One row for each hardware instance. The counter's row names only the first agent.
CREATE TABLE rocpd_pmc_event$ (COMMON, event_id INTEGER, pmc_id INTEGER NOT NULL, value REAL DEFAULT 0.0, extdata JSONB DEFAULT '{}');
INSERT INTO rocpd_pmc_event$ (event_id, pmc_id, value) VALUES (20, 10, 1), (30, 10, 40), (20, 11, 0.5), (20, 10, 2);
