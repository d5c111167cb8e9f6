function [description, tag_row, periods] = sono_verasonics_describe(workspace, frame_size)
% Describes the raw layout of one frame of a Verasonics receive buffer.
% WORKSPACE has Trans, TX, TW, Receive, Event, SeqControl, Resource and Sono, after VSX has initialized them.
% TAG_ROW is the row of the first time tag. PERIODS has the seconds from each frame of the buffer to the next,
% or NaN where that is unknown.
Trans = workspace.Trans;
if get_field(Trans, 'type', 0) == 3
    error('sono:link', 'Trans.type is 3, an annular array; ring elements cannot be beamformed');
end
frequency = Trans.frequency * 1e6;
sound_speed = workspace.Resource.Parameters.speedOfSound;
length_unit = sound_speed / frequency;  % metres per length unit of Trans
if strcmp(Trans.units, 'mm'), length_unit = 1e-3; end

[rx_events, periods] = select_rx_events(workspace);
receives = workspace.Receive([rx_events.rcv]);
rows = [receives.startSample] - 1;
transmit_count = count_transmits(workspace, rx_events);
frame_count = numel(rx_events) / transmit_count;
tag_row = rows(1) + 1;

layout = struct('frames', frame_count, 'samples', receives(1).endSample - rows(1), ...
                'transmit_offsets', rows(1:transmit_count));
period = max(min(periods), 0);  % max turns NaN into 0
frame_period = period;
if frame_count > 1
    layout.frame_stride = rows(transmit_count + 1) - rows(1);
    frame_periods = sum(reshape([rx_events(1:end - transmit_count).interval], transmit_count, []), 1);
    frame_period = frame_periods(1);
    if any(abs(frame_periods - frame_period) > 1e-3 * frame_period) || numel(unique(isnan(frame_periods))) > 1
        error('sono:link', 'the acquisitions of a frame contain a pause; choose one burst with Sono.acquisitions');
    end
end
frame_strides = rows(transmit_count + 1:end) - rows(1:end - transmit_count);
if any([receives.endSample] - rows ~= layout.samples) || numel(unique(frame_strides)) > 1
    error('sono:link', 'the acquisitions differ in length or spacing; choose one kind with Sono.acquisitions');
end
pulse = read_pulse(workspace, rx_events(1).tx);
for index = transmit_count:-1:1
    columns = get_columns(Trans, receives(index));
    columns(expand_to_elements(Trans, receives(index), 'Apod') == 0) = 0;
    layout.channel_offsets(index, :) = max((columns - 1) * frame_size(1), -1);
    layout.blanked(index, :) = 2 * (columns == 1);  % these samples may hold a time tag
    transmits{index} = describe_transmit(workspace, rx_events(index).tx, receives(index), pulse.peak_time);
end

azimuth = Trans.ElementPos(:, 4);
elevation = zeros(size(azimuth));
if size(Trans.ElementPos, 2) > 4, elevation = Trans.ElementPos(:, 5); end
acquisition = struct('sound_speed', sound_speed, 'center_frequency', pulse.frequency, ...
                     'pulse_delay', pulse.peak_time, ...
                     'lens_delay', get_field(Trans, 'lensCorrection', 0) * length_unit / sound_speed);
if get_field(Trans, 'type', 0) == 4, acquisition.probe.lines = get_element_lines(Trans) * length_unit; end
acquisition.probe.positions = Trans.ElementPos(:, 1:3) * length_unit;
acquisition.probe.normals = [sin(azimuth) .* cos(elevation), sin(elevation), cos(azimuth) .* cos(elevation)];
acquisition.transmits = transmits;
acquisition.layout = layout;
if frame_period > 0, acquisition.frame_rate = 1 / frame_period; end
has_pause = frame_count > 1 && ~(abs(period - frame_count * frame_period) < 1e-7);
if period > 0 && has_pause, acquisition.ensemble_period = period; end
description = struct('kind', 'channel', 'type', 'int16', 'axes', 'raw', 'dims', prod(frame_size), ...
                     'acquisition', add_sampling(acquisition, receives(1)));
end

function [rx_events, periods] = select_rx_events(workspace)
% Returns the selected acquisitions of the buffer's first frame.
buffer = get_field(workspace.Sono, 'buffer', 1);
Receive = workspace.Receive;
is_selected = [Receive.bufnum] == buffer & [Receive.mode] == 0;
is_selected = is_selected & ismember([Receive.acqNum], get_field(workspace.Sono, 'acquisitions', [Receive.acqNum]));
all_rx_events = sono_verasonics_events(workspace, is_selected);
if isempty(all_rx_events)
    error('sono:link', 'no Event writes the selected acquisitions to buffer %d; check Sono.buffer', buffer);
end
frame_numbers = [Receive([all_rx_events.rcv]).framenum];
rx_events = all_rx_events(frame_numbers == frame_numbers(1));
periods = [];
for frame_number = unique(frame_numbers)
    frame = all_rx_events(frame_numbers == frame_number);
    if numel(frame) ~= numel(rx_events) || (~isequal([frame.tx], [rx_events.tx]) && ...
            ~isequal(get_transmits(workspace, frame), get_transmits(workspace, rx_events)))
        error('sono:link', 'frame %d of buffer %d differs in transmits from the first frame', frame_number, buffer);
    end
    periods(end + 1) = sum([frame.interval]); %#ok<AGROW>
end
periods = get_field(workspace.Sono, 'period', periods);
end

function transmits = get_transmits(workspace, rx_events)
tx_numbers = [rx_events.tx];
transmits = workspace.TX(tx_numbers(tx_numbers > 0));
end

function transmit_count = count_transmits(workspace, rx_events)
% Returns the period of the sequence of transmits and receive apertures. Raises an error for a
% mixture of sequences, which differ in their mode or in how often their transmits repeat.
for index = numel(rx_events):-1:1
    receive = workspace.Receive(rx_events(index).rcv);
    pulse = read_pulse(workspace, rx_events(index).tx);
    modes{index} = sprintf('%s %g %g %g', receive.sampleMode, receive.demodFrequency, ...
                           get_field(receive, 'TGC', 1), pulse.frequency * (pulse.peak_time > 0));
    transmit = describe_transmit(workspace, rx_events(index).tx, receive, 0);
    is_receiving = expand_to_elements(workspace.Trans, receive, 'Apod') ~= 0;
    keys(index, :) = [get_field(transmit, 'delays', 0) + zeros(size(pulse.polarity)), ...
                      get_field(transmit, 'apodization', 0) + zeros(size(pulse.polarity)), ...
                      get_columns(workspace.Trans, receive) .* is_receiving];
end
[~, ~, ids] = unique(keys, 'rows');
transmit_count = max(ids);
is_periodic = isequal(ids(transmit_count + 1:end), ids(1:end - transmit_count));
if numel(unique(modes)) > 1 || ~is_periodic || mod(numel(ids), transmit_count) ~= 0
    error('sono:link', 'a frame mixes sequences, such as B-mode and Doppler; choose one with Sono.acquisitions');
end
end

function pulse = read_pulse(workspace, tx_number)
% With no transmit, the peak time is 0.
frequency = workspace.Trans.frequency * 1e6;
pulse = struct('frequency', frequency, 'peak_time', 0, 'polarity', ones(1, size(workspace.Trans.ElementPos, 1)));
if tx_number == 0 || ~any(workspace.TX(tx_number).Apod), return; end
waveform = workspace.TW(workspace.TX(tx_number).waveform);
pulse.peak_time = max(waveform.peak) / frequency;
if strcmp(waveform.type, 'parametric')
    pulse.frequency = waveform.Parameters(1) * 1e6;
    pulse.polarity = pulse.polarity .* waveform.Parameters(:, 4)';
end
end

function lines = get_element_lines(Trans)
% Row-column elements are listed along the two axes. Without elementLength, each spans the other set.
positions = abs(Trans.ElementPos(:, 1:2));
half_lengths = get_field(Trans, 'elementLength', 2 * max(positions)) / 2 .* [1, 1];
is_along_y = positions(:, 1) > positions(:, 2);
lines = [~is_along_y * half_lengths(1), is_along_y * half_lengths(2), 0 * is_along_y];
end

function columns = get_columns(Trans, entry)
% Returns each element's buffer column, or 0, for ENTRY, a TX or a Receive. The fields that end in ES hold
% connector pin numbers, and are used only if VSX has not derived the columns from them.
if isfield(Trans, 'HVMux') && get_field(entry, 'aperture', 0) > 0
    apertures = get_field(Trans.HVMux, 'Aperture', get_field(Trans.HVMux, 'ApertureES', []));
    columns = apertures(:, entry.aperture);
else
    columns = get_field(Trans, 'Connector', get_field(Trans, 'ConnectorES', 1:size(Trans.ElementPos, 1)));
end
columns = double(reshape(columns, 1, []));
end

function values = expand_to_elements(Trans, entry, field)
% With a multiplexer, a field of a TX or a Receive may cover only the active aperture.
values = reshape(entry.(field), 1, []);
if numel(values) < size(Trans.ElementPos, 1)
    expanded = zeros(1, size(Trans.ElementPos, 1));
    expanded(get_columns(Trans, entry) > 0) = values;
    values = expanded;
end
end

function transmit = describe_transmit(workspace, tx_number, receive, pulse_delay)
Trans = workspace.Trans;
frequency = Trans.frequency * 1e6;
pulse = read_pulse(workspace, tx_number);
start_time = 2 * receive.startDepth / frequency - (pulse.peak_time - pulse_delay);
transmit = struct('wave', 'none', 'start_time', start_time, 'phase_time', start_time);
if tx_number == 0 || ~any(workspace.TX(tx_number).Apod), return; end
transmit.wave = 'delays';
transmit.delays = expand_to_elements(Trans, workspace.TX(tx_number), 'Delay') / frequency;
transmit.apodization = expand_to_elements(Trans, workspace.TX(tx_number), 'Apod') .* pulse.polarity;
end

function acquisition = add_sampling(acquisition, receive)
carrier = receive.demodFrequency * 1e6;
switch receive.sampleMode
    case 'NS200BW'
        acquisition.sampling_frequency = receive.decimSampleRate * 1e6;
        % In harmonic imaging, the echoes are not at the transmit frequency.
        if carrier > 1.5 * acquisition.center_frequency, acquisition.demodulation_frequency = carrier; end
    case 'BS67BW'
        acquisition.sampling_frequency = carrier * 4 / 3;
        acquisition.demodulation_frequency = carrier;
    case {'BS100BW', 'BS50BW'}  % I - jQ, with Q delayed by a quarter period
        acquisition.sampling_frequency = carrier / (1 + strcmp(receive.sampleMode, 'BS50BW'));
        acquisition.demodulation_frequency = carrier;
        acquisition.iq_sign = -1;
        acquisition.layout.iq_pairs = true;
        acquisition.layout.q_delay = 1 / (4 * carrier);
    otherwise
        error('sono:link', 'sampleMode %s is not supported; use NS200BW, BS100BW, BS67BW or BS50BW', ...
              receive.sampleMode);
end
end

function value = get_field(structure, name, default_value)
value = default_value;
if isfield(structure, name) && ~isempty(structure.(name)), value = structure.(name); end
end
