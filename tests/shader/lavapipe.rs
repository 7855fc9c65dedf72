//! Runs a compute shader on Mesa's software Vulkan driver.

use ash::vk;

pub struct Lavapipe {
    _entry: ash::Entry,
    instance: ash::Instance,
    device: ash::Device,
    memory_type: u32,
    pub subgroup_size: usize,
    /// Mesa 22.3 lets a loop's later iterations change values of lanes that have left it, even in
    /// a shader that was always structured. Mesa 26 is known not to.
    pub keeps_values_after_loops: bool,
}

// SAFETY, for all of this file: it makes Vulkan's calls in the order that Vulkan asks for, and
// destroys each object once, after the queue is idle.
impl Lavapipe {
    pub fn open() -> Option<Self> {
        unsafe {
            let entry = ash::Entry::load().ok()?;
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_1);
            let info = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = entry.create_instance(&info, None).ok()?;
            let is_software = |&it: &_| {
                instance.get_physical_device_properties(it).device_type
                    == vk::PhysicalDeviceType::CPU
            };
            let physical = instance
                .enumerate_physical_devices()
                .ok()?
                .into_iter()
                .find(is_software)?;
            let mut subgroups = vk::PhysicalDeviceSubgroupProperties::default();
            let mut properties = vk::PhysicalDeviceProperties2::default().push_next(&mut subgroups);
            instance.get_physical_device_properties2(physical, &mut properties);
            let version = properties.properties.driver_version;
            let shared =
                vk::MemoryPropertyFlags::HOST_VISIBLE | vk::MemoryPropertyFlags::HOST_COHERENT;
            let types = instance
                .get_physical_device_memory_properties(physical)
                .memory_types;
            let memory_type = types
                .iter()
                .position(|it| it.property_flags.contains(shared))?
                as u32;
            let queues = [vk::DeviceQueueCreateInfo::default().queue_priorities(&[1.0])];
            let info = vk::DeviceCreateInfo::default().queue_create_infos(&queues);
            Some(Self {
                device: instance.create_device(physical, &info, None).ok()?,
                _entry: entry,
                instance,
                memory_type,
                keeps_values_after_loops: vk::api_version_major(version) >= 26,
                subgroup_size: subgroups.subgroup_size as usize,
            })
        }
    }

    /// Runs one workgroup, and returns the buffer at set 0, binding 0, which starts as zeros.
    pub fn run(&self, shader: &[u32], buffer_words: usize) -> Vec<u32> {
        let (device, size) = (&self.device, 4 * buffer_words as u64);
        unsafe {
            let info = vk::BufferCreateInfo::default()
                .size(size)
                .usage(vk::BufferUsageFlags::STORAGE_BUFFER);
            let buffer = device.create_buffer(&info, None).unwrap();
            let info = vk::MemoryAllocateInfo::default()
                .allocation_size(device.get_buffer_memory_requirements(buffer).size)
                .memory_type_index(self.memory_type);
            let memory = device.allocate_memory(&info, None).unwrap();
            device.bind_buffer_memory(buffer, memory, 0).unwrap();
            let mapped = device.map_memory(memory, 0, size, vk::MemoryMapFlags::empty());
            let mapped = mapped.unwrap().cast::<u32>();
            mapped.write_bytes(0, buffer_words);
            self.bind_and_dispatch(shader, buffer);
            let result = std::slice::from_raw_parts(mapped, buffer_words).to_vec();
            device.destroy_buffer(buffer, None);
            device.free_memory(memory, None);
            result
        }
    }

    fn bind_and_dispatch(&self, shader: &[u32], buffer: vk::Buffer) {
        let (device, kind) = (&self.device, vk::DescriptorType::STORAGE_BUFFER);
        unsafe {
            let binding = vk::DescriptorSetLayoutBinding::default().descriptor_type(kind);
            let bindings = [binding
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE)];
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layouts = [device.create_descriptor_set_layout(&info, None).unwrap()];
            let sizes = [vk::DescriptorPoolSize::default()
                .ty(kind)
                .descriptor_count(1)];
            let info = vk::DescriptorPoolCreateInfo::default()
                .max_sets(1)
                .pool_sizes(&sizes);
            let pool = device.create_descriptor_pool(&info, None).unwrap();
            let info = vk::DescriptorSetAllocateInfo::default()
                .descriptor_pool(pool)
                .set_layouts(&set_layouts);
            let set = device.allocate_descriptor_sets(&info).unwrap()[0];
            let buffers = [vk::DescriptorBufferInfo::default()
                .buffer(buffer)
                .range(vk::WHOLE_SIZE)];
            let write = vk::WriteDescriptorSet::default()
                .dst_set(set)
                .descriptor_type(kind);
            device.update_descriptor_sets(&[write.buffer_info(&buffers)], &[]);

            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&set_layouts);
            let layout = device.create_pipeline_layout(&info, None).unwrap();
            let info = vk::ShaderModuleCreateInfo::default().code(shader);
            let module = device.create_shader_module(&info, None).unwrap();
            let stage =
                vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
            let info = vk::ComputePipelineCreateInfo::default().layout(layout);
            let infos = [info.stage(stage.module(module).name(c"main"))];
            let pipeline = device
                .create_compute_pipelines(vk::PipelineCache::null(), &infos, None)
                .unwrap()[0];
            self.dispatch(pipeline, layout, set);

            device.destroy_pipeline(pipeline, None);
            device.destroy_shader_module(module, None);
            device.destroy_pipeline_layout(layout, None);
            device.destroy_descriptor_pool(pool, None);
            device.destroy_descriptor_set_layout(set_layouts[0], None);
        }
    }

    fn dispatch(&self, pipeline: vk::Pipeline, layout: vk::PipelineLayout, set: vk::DescriptorSet) {
        let (device, compute) = (&self.device, vk::PipelineBindPoint::COMPUTE);
        unsafe {
            let pool = device
                .create_command_pool(&Default::default(), None)
                .unwrap();
            let info = vk::CommandBufferAllocateInfo::default()
                .command_pool(pool)
                .command_buffer_count(1);
            let commands = device.allocate_command_buffers(&info).unwrap();
            device
                .begin_command_buffer(commands[0], &Default::default())
                .unwrap();
            device.cmd_bind_pipeline(commands[0], compute, pipeline);
            device.cmd_bind_descriptor_sets(commands[0], compute, layout, 0, &[set], &[]);
            device.cmd_dispatch(commands[0], 1, 1, 1);
            device.end_command_buffer(commands[0]).unwrap();
            let queue = device.get_device_queue(0, 0);
            let submission = vk::SubmitInfo::default().command_buffers(&commands);
            device
                .queue_submit(queue, &[submission], vk::Fence::null())
                .unwrap();
            device.queue_wait_idle(queue).unwrap();
            device.destroy_command_pool(pool, None);
        }
    }
}

impl Drop for Lavapipe {
    fn drop(&mut self) {
        unsafe {
            self.device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}
