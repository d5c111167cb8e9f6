function rx_events = sono_verasonics_events(workspace, is_selected)
% Simulates the hardware sequencer on the Event list, for one pass over the Receives that IS_SELECTED marks.
% RX_EVENTS has the fields tx, rcv and interval, the seconds to the next selected acquisition. An interval is NaN
% if it contains a trigger, or an acquisition with no timeToNextAcq.
MAX_STEPS = 1e6;
MIN_TIMED_WAIT = 1e-3;  % seconds; the overhead between events is negligible after this
start_event = 1;
if isfield(workspace.Resource.Parameters, 'startEvent'), start_event = workspace.Resource.Parameters.startEvent; end
rx_events = struct('tx', {}, 'rcv', {}, 'interval', {});
rx_indices = zeros(size(is_selected));
sequencer = struct('next_event', start_event, 'counters', struct(), 'stack', [], 'jump_count', 0);
[elapsed, time_to_next, noop_time, previous_index] = deal(0);
for step = 1:MAX_STEPS
    event = workspace.Event(sequencer.next_event);
    controls = workspace.SeqControl(event.seqControl(event.seqControl > 0));
    commands = {controls.command};
    if any(ismember(commands, {'triggerIn', 'pause', 'timeToNextEB'})), elapsed = NaN; end
    if event.tx > 0 || event.rcv > 0
        % timeToNextAcq runs concurrently with any noop.
        if isnan(time_to_next) && noop_time < MIN_TIMED_WAIT, elapsed = NaN; end
        elapsed = elapsed + max(time_to_next, noop_time);
        time_to_next = max([NaN, controls(strcmp(commands, 'timeToNextAcq')).argument]) * 1e-6;
        noop_time = 0;
    end
    if event.rcv > 0 && is_selected(event.rcv)
        if previous_index > 0, rx_events(previous_index).interval = elapsed; end
        if rx_indices(event.rcv) == 1 && numel(rx_events) == nnz(is_selected), return; end
        if rx_indices(event.rcv) == 0
            rx_events(end + 1) = struct('tx', event.tx, 'rcv', event.rcv, 'interval', NaN); %#ok<AGROW>
            rx_indices(event.rcv) = numel(rx_events);
        end
        [previous_index, elapsed] = deal(rx_indices(event.rcv), 0);
    end
    noop_time = noop_time + 200e-9 * sum([controls(strcmp(commands, 'noop')).argument]);
    sequencer = advance_sequencer(sequencer, controls, numel(workspace.Event), start_event);
    if sequencer.next_event == 0, return; end
end
end

function sequencer = advance_sequencer(sequencer, controls, event_count, start_event)
% Sets sequencer.next_event to 0 when the sequence stops, or has completed three iterations of its infinite loop.
current_event = sequencer.next_event;
[next_event, is_loop_test] = deal(current_event + 1, false);
for index = 1:numel(controls)
    control = controls(index);
    switch control.command
        case 'loopCnt'
            sequencer.counters.(get_counter_name(control)) = control.argument;
        case 'loopTst'
            counter = get_counter_name(control);
            if isfield(sequencer.counters, counter) && sequencer.counters.(counter) > 0
                sequencer.counters.(counter) = sequencer.counters.(counter) - 1;
                [next_event, is_loop_test] = deal(control.argument, true);
            end
        case 'jump'
            next_event = control.argument;
        case 'call'
            sequencer.stack(end + 1) = next_event;
            next_event = control.argument;
        case 'rtn'
            next_event = sequencer.stack(end);
            sequencer.stack(end) = [];
        case 'stop'
            next_event = 0;
    end
end
if next_event > event_count, next_event = start_event; end
if next_event <= current_event && ~is_loop_test && ~any(ismember({controls.command}, {'call', 'rtn'}))
    sequencer.jump_count = sequencer.jump_count + 1;
end
sequencer.next_event = next_event * (sequencer.jump_count < 3);
end

function name = get_counter_name(control)
name = 'counter1';
if isfield(control, 'condition') && ~isempty(control.condition), name = control.condition; end
end
