function sono_verasonics(RData)
% A Verasonics external function that sends each receive frame to sonoscannersrc.
% It has run against a mock workspace only, never on a Vantage. docs/guides/live.md shows how to set it up.
%
% It reads the struct Sono in the base workspace, all of whose fields are optional:
%   uri           'shm://scanner'; or 'tcp://HOST:PORT', which needs no MEX file
%   keyFile       a file with the shared key, if the pipeline requires one; default: SONO_LINK_KEY
%   timeTags      true if the script enables hardware time tags, which are used to detect skipped frames
%   buffer        the receive buffer that the Process reads; default: 1
%   acquisitions  the acqNums to use, where a frame mixes B-mode and Doppler; default: all
%   period        seconds between frames, if timeToNextAcq does not determine it, as with triggers
%
% Call sono_verasonics('close') after VSX, to end the stream.
persistent state last_warning
try  % an uncaught error would abort the acquisition
    if ischar(RData)
        [final_state, state, last_warning] = deal(state, [], '');
        if ~isempty(final_state) && ~final_state.link.close()
            error('sono:link', '%s', final_state.link.message);
        end
        return
    end
    state = update_description(state, RData);
    [state, is_new] = update_timing(state, RData);
    if is_new && ~state.link.push(RData, state.sequence, state.time)
        error('sono:link', 'frames are being lost: %s', state.link.message);
    end
    last_warning = '';
catch exception
    if ~strcmp(exception.message, last_warning)
        warning('sono:link', 'gst-sono: %s', exception.message);
    end
    last_warning = exception.message;
end
end

function state = update_description(state, RData)
% Describes the stream at the first frame, and again when a control has changed the sequence.
frame_size = size(RData);
workspace = struct('Sono', struct());
for name = {'Trans', 'TX', 'TW', 'Receive', 'Event', 'SeqControl', 'Resource', 'Sono'}
    if evalin('base', ['exist(''' name{1} ''', ''var'')'])
        workspace.(name{1}) = evalin('base', name{1});
    end
end
% Receive can have many thousands of entries, and controls change them uniformly, so two are compared.
settings = {frame_size, workspace.Sono, workspace.TX, workspace.TW, workspace.Receive([1, end]), ...
            workspace.SeqControl, workspace.Resource.Parameters.speedOfSound};
if ~isempty(state) && isequaln(settings, state.settings)
    return
end
[description, tag_row, periods] = sono_verasonics_describe(workspace, frame_size);
check_columns(description.acquisition.layout, RData);
if isempty(state)
    state = struct('link', open_link(workspace.Sono, description), 'sequence', -1, 'ticks', 0, ...
                   'time', [], 'last_tag', []);
else
    state.link.describe(description);
end
state.settings = settings;
state.periods = periods;
state.tag = [];
state.tag_row = [];
if isfield(workspace.Sono, 'timeTags') && workspace.Sono.timeTags
    state.tag_row = tag_row;
end
if isempty(state.tag_row) || all(isnan(periods))
    warning('sono:link', 'gst-sono: skipped frames cannot be detected without Sono.timeTags and a known period');
end
end

function check_columns(layout, RData)
offsets = layout.channel_offsets(layout.channel_offsets >= 0);
columns = unique(offsets(:)' / size(RData, 1) + 1);
zero_columns = columns(~any(RData(:, columns), 1));
if ~isempty(zero_columns) && any(RData(:))
    warning('sono:link', 'gst-sono: Trans.Connector assigns elements to columns %s, which are all zero', ...
            mat2str(zero_columns));
end
end

function frame_count = count_frames(interval, periods)
% Returns the number of frames in INTERVAL. A programmed pause, or one of unknown length, is not counted as a loss.
frame_count = 1;
if ~any(isnan(periods)) && all(abs(interval - periods) > min(periods) / 2)
    pause_time = max(periods) - min(periods);
    pass_count = floor(interval / sum(periods));
    remainder = interval - pass_count * sum(periods);
    remainder = remainder - pause_time * (remainder > max(periods) - min(periods) / 2);
    frame_count = max(1, pass_count * numel(periods) + min(numel(periods), round(remainder / min(periods))));
end
end

function link = open_link(options, description)
uri = 'shm://scanner';
if isfield(options, 'uri'), uri = options.uri; end
key = '';  % not stored in the workspace, which scripts save
if isfield(options, 'keyFile'), key = fileread(options.keyFile); end
if strncmp(uri, 'tcp:', 4) && exist('sono_link_mex', 'file') ~= 3
    link = SonoTcp(uri, description, key);
else
    link = SonoLink(uri, description, key);
end
end

function [state, is_new] = update_timing(state, RData)
% The tag counts 25 us ticks in 32 bits, low word first. VSX may deliver the same frame twice.
[is_new, frame_count] = deal(true, 1);
if ~isempty(state.tag_row)
    tag = double(typecast(RData(state.tag_row + [0, 1], 1), 'uint32'));
    if ~isempty(state.tag)
        ticks = mod(tag - state.tag, 2^32);
        is_new = ticks > 0;
        state.ticks = state.ticks + ticks;
        frame_count = count_frames(ticks * 25e-6, state.periods);
    elseif ~isempty(state.last_tag)  % the pause at a settings change is not counted as a loss
        state.ticks = state.ticks + mod(tag - state.last_tag, 2^32);
    end
    [state.tag, state.last_tag] = deal(tag);
    state.time = state.ticks * 25e-6;
end
state.sequence = state.sequence + is_new * frame_count;
end
